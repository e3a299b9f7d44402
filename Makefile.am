ACLOCAL_AMFLAGS = -I build-aux/m4

plugindir = $(pkglibdir)

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include $(GLIB_CFLAGS)
AM_CFLAGS = -std=gnu11 -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -fvisibility=hidden -pthread
PLUGIN_LDFLAGS = -module -avoid-version -shared

pkginclude_HEADERS = include/outboxd/plugin.h

# Each directory's fragment adds to these.
bin_PROGRAMS =
check_PROGRAMS =
TESTS =
noinst_LIBRARIES =
plugin_LTLIBRARIES =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST =

include src/local.mk
include plugins/file/local.mk
include plugins/kafka/local.mk
include plugins/amqp/local.mk
include plugins/http/local.mk
include tests/local.mk
include tests/tools.mk
include packaging/local.mk

EXTRA_DIST += .clang-format dev docs etc packaging tests

# Whole directories are shipped, but not what tools have left in them.
dist-hook:
	chmod -R u+w '$(distdir)'
	find '$(distdir)' \( -name node_modules -o -name __pycache__ -o -name .deps -o -name .libs -o -name .dirstamp \
		-o -name '*.o' -o -name '*.trs' -o -name '*.log' \) -prune -exec rm -rf {} +
	cd '$(distdir)' && rm -f $(pkgconfig_DATA) $(systemdunit_DATA) $(check_PROGRAMS)
