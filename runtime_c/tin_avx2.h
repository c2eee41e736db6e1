#include "tin_x86.h"
