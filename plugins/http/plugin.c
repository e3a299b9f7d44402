/* The http plugin: webhooks, and APIs such as e-invoice integrators. */
#include "receiver/receiver.h"
#include "sender.h"
#include "settings.h"

static const outboxd_traits traits = {
    .max_in_flight = 32,
    .cloudevents_prefix = "ce-",
    .cloudevents_percent_encoding = true,
};

const struct outboxd_plugin outboxd_plugin = {
    OUTBOXD_PLUGIN_HEAD,   .name = "http",        .options = settings_options, .traits = &traits,
    .check = sender_check, .open = sender_open,   .send = sender_send,         .poll = sender_poll,
    .probe = sender_probe, .close = sender_close, .receiver = &http_receiver,
};
