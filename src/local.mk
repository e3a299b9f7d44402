# Everything but the commands is a library, which the unit tests link too.
noinst_LIBRARIES += src/liboutboxd.a
bin_PROGRAMS += outboxd

OUTBOXD_CPPFLAGS = $(AM_CPPFLAGS) -include config.h -I$(srcdir)/src -Isrc -DPLUGIN_DIR='"$(plugindir)"' \
	$(DAEMON_CFLAGS) $(JANSSON_CFLAGS) $(MICROHTTPD_CFLAGS)
OUTBOXD_LIBS = src/liboutboxd.a $(DAEMON_LIBS) $(JANSSON_LIBS) $(MICROHTTPD_LIBS) $(GLIB_LIBS)

src_liboutboxd_a_CPPFLAGS = $(OUTBOXD_CPPFLAGS)
src_liboutboxd_a_SOURCES = $(LIBRARY_FILES)
nodist_src_liboutboxd_a_SOURCES = src/store/embedded_sql.c src/store/embedded_sql.h

outboxd_CPPFLAGS = $(OUTBOXD_CPPFLAGS)
outboxd_SOURCES = $(COMMAND_FILES)
# Nothing calls jemalloc by name, so a linker that drops unneeded libraries must be told to keep it.
outboxd_LDFLAGS = -Wl,--no-as-needed
outboxd_LDADD = $(OUTBOXD_LIBS) $(JEMALLOC_LIBS)

BUILT_SOURCES += src/store/embedded_sql.h
CLEANFILES += src/store/embedded_sql.c src/store/embedded_sql.h
EXTRA_DIST += src/store/embed-sql $(SQL_FILES)

src/store/embedded_sql.c: src/store/embed-sql $(SQL_FILES) Makefile
	$(AM_V_GEN)$(MKDIR_P) src/store && $(SHELL) $(srcdir)/src/store/embed-sql source $(srcdir) $(SQL_FILES) >$@
src/store/embedded_sql.h: src/store/embed-sql Makefile
	$(AM_V_GEN)$(MKDIR_P) src/store && $(SHELL) $(srcdir)/src/store/embed-sql header $(srcdir) $(SQL_FILES) >$@

LIBRARY_FILES =
LIBRARY_FILES += src/base/clock.c src/base/clock.h
LIBRARY_FILES += src/base/error.c src/base/error.h
LIBRARY_FILES += src/base/flat_json.c src/base/flat_json.h
LIBRARY_FILES += src/base/json.h
LIBRARY_FILES += src/base/log.c src/base/log.h
LIBRARY_FILES += src/base/template.c src/base/template.h
LIBRARY_FILES += src/base/text.c src/base/text.h
LIBRARY_FILES += src/base/watchdog.c src/base/watchdog.h
LIBRARY_FILES += src/base/worker.c src/base/worker.h
LIBRARY_FILES += src/core/cursor.c src/core/cursor.h
LIBRARY_FILES += src/core/event.c src/core/event.h
LIBRARY_FILES += src/core/failure.c src/core/failure.h
LIBRARY_FILES += src/core/gate.c src/core/gate.h
LIBRARY_FILES += src/core/lanes.h
LIBRARY_FILES += src/core/lease.c src/core/lease.h
LIBRARY_FILES += src/core/policy.h
LIBRARY_FILES += src/core/route.c src/core/route.h
LIBRARY_FILES += src/core/route_internal.h
LIBRARY_FILES += src/core/route_read.c
LIBRARY_FILES += src/core/route_recheck.c
LIBRARY_FILES += src/core/route_send.c
LIBRARY_FILES += src/core/route_settle.c
LIBRARY_FILES += src/core/window.c src/core/window.h
LIBRARY_FILES += src/config/config.c src/config/config.h
LIBRARY_FILES += src/config/ini_file.c src/config/ini_file.h
LIBRARY_FILES += src/config/options.c src/config/options.h
LIBRARY_FILES += src/config/section.c src/config/section.h
LIBRARY_FILES += src/config/substitute.c src/config/substitute.h
LIBRARY_FILES += src/config/transport.c src/config/transport.h
LIBRARY_FILES += src/config/units.c src/config/units.h
LIBRARY_FILES += src/store/adoption.c src/store/adoption.h
LIBRARY_FILES += src/store/bell.c src/store/bell.h
LIBRARY_FILES += src/store/connect.c src/store/connect.h
LIBRARY_FILES += src/store/continuity.c src/store/continuity.h
LIBRARY_FILES += src/store/db.c src/store/db.h
LIBRARY_FILES += src/store/dead_letters.c src/store/dead_letters.h
LIBRARY_FILES += src/store/desk.c src/store/desk.h
LIBRARY_FILES += src/store/events.c src/store/events.h
LIBRARY_FILES += src/store/expiry.c src/store/expiry.h
LIBRARY_FILES += src/store/heartbeat.c src/store/heartbeat.h
LIBRARY_FILES += src/store/orders.c src/store/orders.h
LIBRARY_FILES += src/store/outbox.c src/store/outbox.h
LIBRARY_FILES += src/store/params.c src/store/params.h
LIBRARY_FILES += src/store/preparation.c src/store/preparation.h
LIBRARY_FILES += src/store/routing.c src/store/routing.h
LIBRARY_FILES += src/store/row_versions.c src/store/row_versions.h
LIBRARY_FILES += src/store/row_stream.c src/store/row_stream.h
LIBRARY_FILES += src/store/rows.c src/store/rows.h
LIBRARY_FILES += src/store/schema.c src/store/schema.h
LIBRARY_FILES += src/store/source.c src/store/source.h
LIBRARY_FILES += src/store/source_read.c
LIBRARY_FILES += src/store/source_settle.c
LIBRARY_FILES += src/store/sql_text.c src/store/sql_text.h
LIBRARY_FILES += src/store/status.c src/store/status.h
LIBRARY_FILES += src/store/user_sql.c src/store/user_sql.h
LIBRARY_FILES += src/daemon/census.c src/daemon/census.h
LIBRARY_FILES += src/daemon/chore.c src/daemon/chore.h
LIBRARY_FILES += src/daemon/db_worker.c src/daemon/db_worker.h
LIBRARY_FILES += src/daemon/doorbell.c src/daemon/doorbell.h
LIBRARY_FILES += src/daemon/drain.c src/daemon/drain.h
LIBRARY_FILES += src/daemon/loader.c src/daemon/loader.h
LIBRARY_FILES += src/daemon/membership.c src/daemon/membership.h
LIBRARY_FILES += src/daemon/meters.c src/daemon/meters.h
LIBRARY_FILES += src/daemon/metrics.c src/daemon/metrics.h
LIBRARY_FILES += src/daemon/monitor.c src/daemon/monitor.h
LIBRARY_FILES += src/daemon/outcomes.c src/daemon/outcomes.h
LIBRARY_FILES += src/daemon/pipeline.c src/daemon/pipeline.h
LIBRARY_FILES += src/daemon/relay.c src/daemon/relay.h
LIBRARY_FILES += src/daemon/retention.c src/daemon/retention.h
LIBRARY_FILES += src/daemon/setup.c src/daemon/setup.h
LIBRARY_FILES += src/daemon/sweeper.c src/daemon/sweeper.h
LIBRARY_FILES += src/daemon/transport.c src/daemon/transport.h
LIBRARY_FILES += src/daemon/upkeep.c src/daemon/upkeep.h

COMMAND_FILES =
COMMAND_FILES += src/cli/check.c
COMMAND_FILES += src/cli/cli.c src/cli/cli.h
COMMAND_FILES += src/cli/commands.h
COMMAND_FILES += src/cli/diagnosis.c src/cli/diagnosis.h
COMMAND_FILES += src/cli/dlq.c
COMMAND_FILES += src/cli/filters.c src/cli/filters.h
COMMAND_FILES += src/cli/init.c
COMMAND_FILES += src/cli/inspect.c
COMMAND_FILES += src/cli/main.c
COMMAND_FILES += src/cli/output.c src/cli/output.h
COMMAND_FILES += src/cli/plugin_test.c
COMMAND_FILES += src/cli/plugin_test_checks.c src/cli/plugin_test_checks.h
COMMAND_FILES += src/cli/plugin_test_network.c src/cli/plugin_test_network.h
COMMAND_FILES += src/cli/plugin_test_rig.c src/cli/plugin_test_rig.h
COMMAND_FILES += src/cli/run.c
COMMAND_FILES += src/cli/status.c
COMMAND_FILES += src/cli/steer.c

SQL_FILES =
SQL_FILES += src/store/sql/expire_delivered.sql
SQL_FILES += src/store/sql/adopted/add_default.sql
SQL_FILES += src/store/sql/adopted/add_identity.sql
SQL_FILES += src/store/sql/adopted/add_order_column.sql
SQL_FILES += src/store/sql/adopted/cleanup.sql
SQL_FILES += src/store/sql/adopted/copy_one_row.sql
SQL_FILES += src/store/sql/adopted/family.sql
SQL_FILES += src/store/sql/adopted/index_parent.sql
SQL_FILES += src/store/sql/adopted/number_backlog.sql
SQL_FILES += src/store/sql/adopted/order_indexes.sql
SQL_FILES += src/store/sql/adopted/renumber.sql
SQL_FILES += src/store/sql/adopted/spell_out.sql
SQL_FILES += src/store/sql/adopted/columns_with_operators.sql
SQL_FILES += src/store/sql/doubt.sql
SQL_FILES += src/store/sql/has_work.sql
SQL_FILES += src/store/sql/heartbeat.sql
SQL_FILES += src/store/sql/leave.sql
SQL_FILES += src/store/sql/not_parked.sql
SQL_FILES += src/store/sql/operator/census.sql
SQL_FILES += src/store/sql/operator/correct.sql
SQL_FILES += src/store/sql/operator/count_dead.sql
SQL_FILES += src/store/sql/operator/dead_batch.sql
SQL_FILES += src/store/sql/operator/dead_letters.sql
SQL_FILES += src/store/sql/operator/delivered.sql
SQL_FILES += src/store/sql/operator/discard.sql
SQL_FILES += src/store/sql/operator/erase.sql
SQL_FILES += src/store/sql/operator/event.sql
SQL_FILES += src/store/sql/operator/exclusive_lock.sql
SQL_FILES += src/store/sql/operator/history.sql
SQL_FILES += src/store/sql/operator/holder.sql
SQL_FILES += src/store/sql/operator/overview.sql
SQL_FILES += src/store/sql/operator/replay.sql
SQL_FILES += src/store/sql/operator/resend.sql
SQL_FILES += src/store/sql/operator/retry_now.sql
SQL_FILES += src/store/sql/operator/skip.sql
SQL_FILES += src/store/sql/operator/state.sql
SQL_FILES += src/store/sql/park.sql
SQL_FILES += src/store/sql/read.sql
SQL_FILES += src/store/sql/record_failure.sql
SQL_FILES += src/store/sql/record_in_hand.sql
SQL_FILES += src/store/sql/release.sql
SQL_FILES += src/store/sql/review.sql
SQL_FILES += src/store/sql/row.sql
SQL_FILES += src/store/sql/sample.sql
SQL_FILES += src/store/sql/schema/adoption.sql
SQL_FILES += src/store/sql/schema/delivery.sql
SQL_FILES += src/store/sql/schema/outbox.sql
SQL_FILES += src/store/sql/schema/relay.sql
SQL_FILES += src/store/sql/schema/version.sql
SQL_FILES += src/store/sql/settle_by_address.sql
SQL_FILES += src/store/sql/settle_and_record.sql
SQL_FILES += src/store/sql/settle_removed.sql
SQL_FILES += src/store/sql/settle_unsettled.sql
SQL_FILES += src/store/sql/retry_unsettled.sql
SQL_FILES += src/store/sql/at_addresses.sql
SQL_FILES += src/store/sql/is_parked_row.sql
SQL_FILES += src/store/sql/former_tables.sql
SQL_FILES += src/store/sql/stranded.sql
SQL_FILES += src/store/sql/numbering.sql
SQL_FILES += src/store/sql/session_begin.sql
SQL_FILES += src/store/sql/session_end.sql
SQL_FILES += src/store/sql/sweep.sql
SQL_FILES += src/store/sql/schema/v2_outbox.sql
SQL_FILES += src/store/sql/schema/v2_locks.sql
SQL_FILES += src/store/sql/schema/v2_delivery.sql
SQL_FILES += src/store/sql/schema/v2_relay.sql
SQL_FILES += src/store/sql/schema/v2_version.sql

include src/capture.mk
include src/mapping.mk
include src/host.mk
include src/inbox.mk
