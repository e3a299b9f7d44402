if WITH_KAFKA
plugin_LTLIBRARIES += plugins/kafka/kafka.la
plugins_kafka_kafka_la_SOURCES = \
	plugins/kafka/client.c plugins/kafka/client.h \
	plugins/kafka/incoming.c plugins/kafka/incoming.h \
	plugins/kafka/offsets.c plugins/kafka/offsets.h \
	plugins/kafka/producer.c plugins/kafka/producer.h \
	plugins/kafka/receiver.c plugins/kafka/receiver.h \
	plugins/kafka/sender.c \
	plugins/kafka/suspicion.c plugins/kafka/suspicion.h \
	plugins/kafka/verdict.c plugins/kafka/verdict.h
plugins_kafka_kafka_la_CPPFLAGS = $(AM_CPPFLAGS) $(KAFKA_CFLAGS)
plugins_kafka_kafka_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_kafka_kafka_la_LIBADD = $(KAFKA_LIBS) $(GLIB_LIBS)
endif
