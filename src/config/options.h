/* Every ini key that the daemon itself reads. Plugins bring their own tables. */
#pragma once

#include <outboxd/plugin.h>

extern const outboxd_option daemon_options[];
extern const outboxd_option database_options[];
extern const outboxd_option transport_options[];
extern const outboxd_option outbox_options[];
extern const outboxd_option inbox_options[];
