# What verifies a request needs no server, so that the unit tests and the fuzzers can link it alone.
HTTP_VERIFIER_FILES = \
	plugins/http/receiver/fields.c plugins/http/receiver/fields.h \
	plugins/http/receiver/pattern.c plugins/http/receiver/pattern.h \
	plugins/http/receiver/presets.c plugins/http/receiver/presets.h \
	plugins/http/receiver/verifier.c plugins/http/receiver/verifier.h

if WITH_HTTP
plugins_http_http_la_SOURCES += $(HTTP_VERIFIER_FILES) \
	plugins/http/receiver/certificate.c plugins/http/receiver/certificate.h \
	plugins/http/receiver/endpoint.c plugins/http/receiver/endpoint.h \
	plugins/http/receiver/receiver.c plugins/http/receiver/receiver.h \
	plugins/http/receiver/server.c plugins/http/receiver/server.h
plugins_http_http_la_CPPFLAGS += $(MICROHTTPD_CFLAGS)
plugins_http_http_la_LIBADD += $(MICROHTTPD_LIBS)
endif
