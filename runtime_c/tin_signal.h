#ifndef TIN_SIGNAL_H
#define TIN_SIGNAL_H
#endif
