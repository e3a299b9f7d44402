if WITH_HTTP
plugin_LTLIBRARIES += plugins/http/http.la
plugins_http_http_la_SOURCES = \
	plugins/http/client.c plugins/http/client.h \
	plugins/http/credentials.c plugins/http/credentials.h \
	plugins/http/header.c plugins/http/header.h \
	plugins/http/plugin.c \
	plugins/http/request.c plugins/http/request.h \
	plugins/http/rules.c plugins/http/rules.h \
	plugins/http/sender.c plugins/http/sender.h \
	plugins/http/settings.c plugins/http/settings.h \
	plugins/http/signature.c plugins/http/signature.h \
	plugins/http/stream.c plugins/http/stream.h \
	plugins/http/token.c plugins/http/token.h \
	plugins/http/url.c plugins/http/url.h \
	plugins/http/verdict.c plugins/http/verdict.h
httpexamplesdir = $(pkgdatadir)/examples
httpexamples_DATA = etc/examples/invoice-json.ini etc/examples/invoice-multipart.ini etc/examples/invoice-soap.ini \
	etc/examples/webhook.ini
plugins_http_http_la_CPPFLAGS = $(AM_CPPFLAGS) $(HTTP_CFLAGS) $(JANSSON_CFLAGS)
plugins_http_http_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_http_http_la_LIBADD = $(HTTP_LIBS) $(JANSSON_LIBS) $(GLIB_LIBS)
endif

include plugins/http/receiver/local.mk
