/* The receiving half of the http plugin: signed callbacks into an inbox. */
#pragma once

#include <outboxd/plugin.h>

extern const outboxd_receiver http_receiver;
