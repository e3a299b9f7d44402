/* The plugin's sending callbacks; see outboxd/plugin.h. */
#pragma once

#include <outboxd/plugin.h>

bool sender_check(const outboxd_host *host, outboxd_traits *traits);
void *sender_open(const outboxd_host *host);
void sender_send(void *state, const outboxd_event *event);
void sender_poll(void *state, int timeout_ms);
bool sender_probe(void *state);
void sender_close(void *state);
