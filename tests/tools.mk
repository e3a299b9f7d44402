# What the end-to-end tests and the benchmark need beside the product. None of it is installed.
check_LTLIBRARIES = tests/support/scripted.la
tests_support_scripted_la_SOURCES = tests/support/scripted.c
tests_support_scripted_la_CFLAGS = $(AM_CFLAGS) $(JANSSON_CFLAGS)
tests_support_scripted_la_LIBADD = $(GLIB_LIBS) $(JANSSON_LIBS)
# Without -rpath, libtool would make a static archive.
tests_support_scripted_la_LDFLAGS = $(PLUGIN_LDFLAGS) -rpath $(abs_builddir)

check_PROGRAMS += tests/support/list_options
tests_support_list_options_SOURCES = tests/support/list_options.c
tests_support_list_options_CPPFLAGS = $(OUTBOXD_CPPFLAGS)
tests_support_list_options_LDADD = $(OUTBOXD_LIBS)

if THREAD_SANITIZER
outboxd_SOURCES += tests/support/c11_threads.c
endif

BENCH_TOOLS = tests/bench/callbacks
tests_bench_callbacks_SOURCES = tests/bench/callbacks.c
tests_bench_callbacks_LDADD = $(GLIB_LIBS)

if WITH_KAFKA
BENCH_TOOLS += tests/bench/arrivals
tests_bench_arrivals_SOURCES = tests/bench/arrivals.c
tests_bench_arrivals_CFLAGS = $(AM_CFLAGS) $(KAFKA_CFLAGS) $(DAEMON_CFLAGS)
tests_bench_arrivals_LDADD = $(GLIB_LIBS) $(KAFKA_LIBS) $(DAEMON_LIBS) $(JEMALLOC_LIBS) -lm

BENCH_TOOLS += tests/bench/marking_loops
tests_bench_marking_loops_SOURCES = tests/bench/marking_loops.c
tests_bench_marking_loops_CFLAGS = $(AM_CFLAGS) $(KAFKA_CFLAGS) $(DAEMON_CFLAGS)
tests_bench_marking_loops_LDADD = $(GLIB_LIBS) $(KAFKA_LIBS) $(DAEMON_LIBS) $(JEMALLOC_LIBS)
endif

if WITH_AMQP
BENCH_TOOLS += tests/bench/bare_amqp
tests_bench_bare_amqp_SOURCES = tests/bench/bare_amqp.c
tests_bench_bare_amqp_CFLAGS = $(AM_CFLAGS) $(AMQP_CFLAGS)
tests_bench_bare_amqp_LDADD = $(GLIB_LIBS) $(AMQP_LIBS)
endif

if WITH_HTTP
BENCH_TOOLS += tests/bench/curl_loop
tests_bench_curl_loop_SOURCES = tests/bench/curl_loop.c
tests_bench_curl_loop_CFLAGS = $(AM_CFLAGS) $(HTTP_CFLAGS)
tests_bench_curl_loop_LDADD = $(HTTP_LIBS) $(JEMALLOC_LIBS)
endif

check_PROGRAMS += $(BENCH_TOOLS)

.PHONY: test-tools bench-tools
test-tools: $(check_LTLIBRARIES) tests/support/list_options
bench-tools: test-tools $(BENCH_TOOLS)
