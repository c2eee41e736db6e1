/* The device's end of the serial link: frames, sessions and repeats. See docs/protocol.md. */
#ifndef TIN_LINK_H
#define TIN_LINK_H

#include "tin_board.h"
#include "tin_board_config.h"

#define TIN_LINK_VERSION 1
#define TIN_LINK_HEADER_BYTES 10
#define TIN_LINK_CRC_BYTES 4
#define TIN_LINK_FRAME_BYTES (TIN_LINK_HEADER_BYTES + TIN_LINK_PAYLOAD_BYTES + TIN_LINK_CRC_BYTES)
#define TIN_LINK_HELLO 1 /* the one command that the link knows: it opens a session */

typedef enum tin_answer {
    TIN_ANSWER_DONE = 0,
    TIN_ANSWER_OTHER_VERSION = 1,
    TIN_ANSWER_NO_SESSION = 2,
    TIN_ANSWER_BAD_REQUEST = 3,
    TIN_ANSWER_MODEL_STATUS = 4,
    TIN_ANSWER_FAULT = 5,
    TIN_ANSWER_STACK_OVERFLOW = 6
} tin_answer;

typedef struct tin_link {
    uint32_t session, sequence; /* of the last request taken; session 0 is none */
    size_t reply_bytes;
    uint8_t request[TIN_LINK_FRAME_BYTES];
    uint8_t reply[TIN_LINK_FRAME_BYTES]; /* kept, to be sent again if the request is repeated */
} tin_link;

/* Waits for a request that is whole, new and of this session. Gives its command and sets the size
 * of its payload; negative at the end of input. */
int tin_link_next(tin_link *link, size_t *payload_bytes);

/* Answers the last request with the first `payload_bytes` at `tin_link_output`. */
void tin_link_reply(tin_link *link, tin_answer answer, size_t payload_bytes);


static inline const uint8_t *tin_link_input(const tin_link *link)
{
    return link->request + TIN_LINK_HEADER_BYTES;
}

static inline uint8_t *tin_link_output(tin_link *link) { return link->reply + TIN_LINK_HEADER_BYTES; }

static inline uint32_t tin_load32(const uint8_t *at)
{
    return at[0] | (uint32_t)at[1] << 8 | (uint32_t)at[2] << 16 | (uint32_t)at[3] << 24;
}

static inline void tin_store32(uint8_t *at, uint32_t value)
{
    for (int byte = 0; byte < 4; ++byte) at[byte] = (uint8_t)(value >> 8 * byte);
}

#endif
