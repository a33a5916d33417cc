/* float8 and sparse tensors are carried in stand-ins: see float8.h and sparse.h. Most operators
 * would misread those, so each kind has a list of the ones that may see it. */
#ifndef RUSH_IMPORT_MATH_STAND_INS_H
#define RUSH_IMPORT_MATH_STAND_INS_H

#include "import/converter.h"

/* Refuses a call that has such an operand or result, unless its operator is on the list. */
void stand_ins_check_call(Call *c);
/* Fails for the tensor_meta of such a tensor, which no method can take or give. */
Status stand_ins_check_public(const struct json_t *meta);

#endif
