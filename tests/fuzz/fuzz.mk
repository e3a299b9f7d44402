# Read after the Makefile of the fuzz build: `make -f Makefile -f .../fuzz.mk fuzzers/ini` builds tests/fuzz/ini.c.
VERIFIER_SOURCES = $(addprefix $(srcdir)/,$(filter %.c,$(HTTP_VERIFIER_FILES)) plugins/http/signature.c)

fuzzers/receiver.a: $(VERIFIER_SOURCES)
	mkdir -p fuzzers
	cd fuzzers && $(CC) $(AM_CPPFLAGS) $(HTTP_CFLAGS) -I$(abs_srcdir)/include $(CFLAGS) -c $(abspath $^) && \
		$(AR) cr receiver.a *.o

fuzzers/%: $(srcdir)/tests/fuzz/%.c src/liboutboxd.a fuzzers/receiver.a
	$(CC) $(OUTBOXD_CPPFLAGS) $(CFLAGS) -fsanitize=fuzzer $< fuzzers/receiver.a $(OUTBOXD_LIBS) $(HTTP_LIBS) -o $@
