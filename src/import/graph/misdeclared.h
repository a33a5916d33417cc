/* Torch 2.9 and 2.10 declare an LSTM's last h and c with an axis too many, and so all that is
 * computed from them. The nodes themselves are right. So those results take their types from their
 * converters, and the archive's entries are corrected, until the two agree again. */
#pragma once

#include "import/graph/converter.h"

/* Before a node's results are declared. True if the archive's word on them cannot be trusted: it
 * is then replaced with a likely rank, and sizes that are not known. */
bool misdeclared_forget(Scope *scope, const json_t *node);
/* For such a node, before its results are checked: declares what the converter gave. */
void misdeclared_correct(Call *c, Value *declared);
/* An operand's correction holds for the input of an inner graph too. */
void misdeclared_pass(const Scope *outer, const char *operand, Scope *inner, const char *input);
