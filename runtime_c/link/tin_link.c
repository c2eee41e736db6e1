#include "tin_link.h"

enum { VERSION_AT = 0, CODE_AT = 1, SESSION_AT = 2, SEQUENCE_AT = 6 };

#define IS_REPLY 0x80 /* so that an echo is never taken for a request */
#define LONGEST_RUN 254

/* The CRC of zlib, half a byte at a time. */
static uint32_t tin_crc32(const uint8_t *bytes, size_t count)
{
    static const uint32_t table[16] = {
        0x00000000, 0x1DB71064, 0x3B6E20C8, 0x26D930AC, 0x76DC4190, 0x6B6B51F4,
        0x4DB26158, 0x5005713C, 0xEDB88320, 0xF00F9344, 0xD6D6A3E8, 0xCB61B38C,
        0x9B64C2B0, 0x86D3D2D4, 0xA00AE278, 0xBDBDF21C,
    };
    uint32_t crc = 0xFFFFFFFF;
    for (size_t i = 0; i < count; ++i) {
        crc ^= bytes[i];
        crc = crc >> 4 ^ table[crc & 15];
        crc = crc >> 4 ^ table[crc & 15];
    }
    return ~crc;
}

/* COBS: each run of non-zero bytes goes behind its length plus one, and zeros part the frames. */
static void send_frame(const uint8_t *frame, size_t size)
{
    tin_board_put(0);
    for (size_t start = 0; start <= size;) {
        size_t run = 0;
        while (run < LONGEST_RUN && start + run < size && frame[start + run] != 0) ++run;
        tin_board_put((uint8_t)(run + 1));
        for (size_t i = 0; i < run; ++i) tin_board_put(frame[start + i]);
        start += run + (run < LONGEST_RUN);
    }
    tin_board_put(0);
    tin_board_flush();
}

/* Reads to the next zero. Gives the frame's size, 0 if it is broken, or -1 at the end of input. */
static long receive_frame(uint8_t *frame)
{
    size_t size = 0;
    int run_left = 0, zero_follows = 0, too_long = 0;
    for (;;) {
        int byte = tin_board_get();
        if (byte < 0) return -1;
        if (byte == 0) return run_left || too_long ? 0 : (long)size;
        if (run_left) {
            --run_left;
        } else {
            const int zero_is_due = zero_follows;
            run_left = byte - 1;
            zero_follows = run_left < LONGEST_RUN;
            if (!zero_is_due) continue;
            byte = 0;
        }
        if (size == TIN_LINK_FRAME_BYTES) too_long = 1;
        else frame[size++] = (uint8_t)byte;
    }
}

/* Fills in all but the payload and the address, and gives the frame's size. */
static size_t seal(uint8_t *frame, tin_answer answer, size_t payload_bytes)
{
    const size_t size = TIN_LINK_HEADER_BYTES + payload_bytes;
    frame[VERSION_AT] = TIN_LINK_VERSION;
    frame[CODE_AT] = (uint8_t)(IS_REPLY | answer);
    tin_store32(frame + size, tin_crc32(frame, size));
    return size + TIN_LINK_CRC_BYTES;
}

/* The request's own buffer carries the answer, so that the kept reply stays as it is. */
static void refuse(tin_link *link, tin_answer answer)
{
    send_frame(link->request, seal(link->request, answer, 0));
}

void tin_link_reply(tin_link *link, tin_answer answer, size_t payload_bytes)
{
    tin_store32(link->reply + SESSION_AT, link->session);
    tin_store32(link->reply + SEQUENCE_AT, link->sequence);
    link->reply_bytes = seal(link->reply, answer, payload_bytes);
    send_frame(link->reply, link->reply_bytes);
}

int tin_link_next(tin_link *link, size_t *payload_bytes)
{
    const uint8_t *request = link->request;
    for (;;) {
        const long size = receive_frame(link->request);
        if (size < 0) return -1;
        if (size < TIN_LINK_HEADER_BYTES + TIN_LINK_CRC_BYTES) continue;
        const size_t checked = (size_t)size - TIN_LINK_CRC_BYTES;
        if (tin_load32(request + checked) != tin_crc32(request, checked)) continue;
        if (request[CODE_AT] & IS_REPLY) continue;

        const uint32_t session = tin_load32(request + SESSION_AT);
        const uint32_t sequence = tin_load32(request + SEQUENCE_AT);
        const int is_open = session != 0 && session == link->session;
        const int opens = session != 0 && !is_open && request[CODE_AT] == TIN_LINK_HELLO;
        if (request[VERSION_AT] != TIN_LINK_VERSION) {
            refuse(link, TIN_ANSWER_OTHER_VERSION);
        } else if (opens || (is_open && sequence == link->sequence + 1)) {
            link->session = session;
            link->sequence = sequence;
            *payload_bytes = checked - TIN_LINK_HEADER_BYTES;
            return request[CODE_AT];
        } else if (!is_open || sequence > link->sequence) {
            /* A gap means that the session was reopened by a late copy of its greeting. */
            refuse(link, TIN_ANSWER_NO_SESSION);
        } else if (sequence == link->sequence) {
            send_frame(link->reply, link->reply_bytes);
        }
    }
}
