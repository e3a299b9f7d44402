/* The receiving half of the http plugin: signed callbacks into an inbox. */
#ifndef OUTBOXD_HTTP_RECEIVER_H
#define OUTBOXD_HTTP_RECEIVER_H

#include <outboxd/plugin.h>

extern const outboxd_receiver http_receiver;

#endif
