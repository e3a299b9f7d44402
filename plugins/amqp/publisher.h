/* The sending half's callbacks; <outboxd/plugin.h> has their contracts. */
#pragma once

#include <outboxd/plugin.h>

bool publisher_check(const outboxd_host *host, outboxd_traits *traits);
void *publisher_open(const outboxd_host *host);
void publisher_send(void *state, const outboxd_event *event);
void publisher_poll(void *state, int timeout_ms);
bool publisher_probe(void *state);
void publisher_interrupt(void *state);
void publisher_close(void *state);
