/* How an event is laid out for its destination: the transport's `format`. */
#pragma once

#include "core/column_forms.h"
#include "core/event.h"
#include "host/binding.h"

/* Replaces each Event in the array, once, between reading and sending. On any thread. */
void format_apply(const Binding *binding, ColumnForms forms, GPtrArray *events);
