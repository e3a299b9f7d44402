/* The steps of retention. Each is short, safe on several relays at once, and sets `*more` if it left work. */
#pragma once

#include "store/desk.h"

bool expire_delivered(const Desk *desk, const TransportConfig *transport, bool *more, GError **error);
bool expire_dead_letters(const Desk *desk, const TransportConfig *transport, bool *more, GError **error);
