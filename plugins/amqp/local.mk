if WITH_AMQP
plugin_LTLIBRARIES += plugins/amqp/amqp.la
endif
plugins_amqp_amqp_la_SOURCES = \
	plugins/amqp/channel.c plugins/amqp/channel.h \
	plugins/amqp/connection.c plugins/amqp/connection.h \
	plugins/amqp/delay.c plugins/amqp/delay.h \
	plugins/amqp/incoming.c plugins/amqp/incoming.h \
	plugins/amqp/keepalive.c plugins/amqp/keepalive.h \
	plugins/amqp/number.c plugins/amqp/number.h \
	plugins/amqp/outgoing.c plugins/amqp/outgoing.h \
	plugins/amqp/plugin.c \
	plugins/amqp/publisher.c plugins/amqp/publisher.h \
	plugins/amqp/rabbitmq.h \
	plugins/amqp/receiver.c plugins/amqp/receiver.h \
	plugins/amqp/tls.c plugins/amqp/tls.h
plugins_amqp_amqp_la_CPPFLAGS = $(AM_CPPFLAGS) $(AMQP_CFLAGS)
plugins_amqp_amqp_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_amqp_amqp_la_LIBADD = $(AMQP_LIBS) $(GLIB_LIBS)
