
if WITH_HTTP
check_PROGRAMS += tests/unit/test_verifier
TESTS += tests/unit/test_verifier
tests_unit_test_verifier_SOURCES = tests/unit/test_verifier.c tests/unit/verifier_settings.h \
	$(HTTP_VERIFIER_FILES) plugins/http/signature.c
tests_unit_test_verifier_CPPFLAGS = $(AM_CPPFLAGS) $(HTTP_CFLAGS)
tests_unit_test_verifier_LDADD = $(HTTP_LIBS) $(GLIB_LIBS)
endif

check_PROGRAMS += tests/unit/test_format
TESTS += tests/unit/test_format
tests_unit_test_format_CPPFLAGS = $(OUTBOXD_CPPFLAGS)
tests_unit_test_format_LDADD = $(OUTBOXD_LIBS)

check_PROGRAMS += tests/simulation/simulation
TESTS += tests/simulation/simulation
tests_simulation_simulation_SOURCES = tests/simulation/agenda.c tests/simulation/application.c \
	tests/simulation/blame.c tests/simulation/database.c \
	tests/simulation/destination.c tests/simulation/main.c tests/simulation/relay.c \
	tests/simulation/relay.h tests/simulation/requests.c tests/simulation/world.h
tests_simulation_simulation_CPPFLAGS = $(OUTBOXD_CPPFLAGS)
tests_simulation_simulation_LDADD = $(OUTBOXD_LIBS)

check_PROGRAMS += tests/unit/test_gate
TESTS += tests/unit/test_gate
tests_unit_test_gate_CPPFLAGS = $(OUTBOXD_CPPFLAGS)
tests_unit_test_gate_LDADD = $(OUTBOXD_LIBS)
