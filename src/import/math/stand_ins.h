#include "import/math/float8.h"
#define stand_ins_check_call float8_check_call
#define stand_ins_check_public float8_check_public
