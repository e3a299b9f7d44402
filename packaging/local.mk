# What is installed beside the program and its plugins.

pkgsysconfdir = $(sysconfdir)/outboxd
pkgconfigdir = $(libdir)/pkgconfig
systemdunitdir = $(prefix)/lib/systemd/system
bashcompletiondir = $(datadir)/bash-completion/completions
examplesdir = $(docdir)/examples

pkgconfig_DATA = packaging/outboxd.pc
systemdunit_DATA = packaging/outboxd.service
dist_bashcompletion_DATA = packaging/bash-completion/outboxd
dist_examples_DATA = plugins/examples/example.c plugins/examples/redis.c
dist_doc_DATA = packaging/LICENSE
dist_doc_DATA += etc/prometheus-alerts.yml etc/grafana-dashboard.json
dist_man_MANS = packaging/man/outboxd.1 packaging/man/outboxd.ini.5

CLEANFILES += $(pkgconfig_DATA) $(systemdunit_DATA)

# configure would leave ${prefix} unexpanded in these.
packaging/outboxd.pc: packaging/outboxd.pc.in
packaging/outboxd.service: packaging/outboxd.service.in
packaging/outboxd.pc packaging/outboxd.service: Makefile
	$(AM_V_GEN)$(MKDIR_P) packaging && sed -e 's|[@]prefix@|$(prefix)|' -e 's|[@]bindir@|$(bindir)|' \
		-e 's|[@]includedir@|$(includedir)|' -e 's|[@]plugindir@|$(plugindir)|' \
		-e 's|[@]examplesdir@|$(examplesdir)|' \
		-e 's|[@]pkgsysconfdir@|$(pkgsysconfdir)|' -e 's|[@]VERSION@|$(VERSION)|' $(srcdir)/$@.in >$@

installed_ini = $(DESTDIR)$(pkgsysconfdir)/outboxd.ini

# An ini file that is there already, or was edited, is the user's.
install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(docdir)' '$(DESTDIR)$(pkgsysconfdir)/conf.d'
	$(INSTALL_DATA) $(srcdir)/docs/*.md '$(DESTDIR)$(docdir)'
	test -e '$(installed_ini)' || $(INSTALL) -m 640 $(srcdir)/etc/outboxd.ini '$(installed_ini)'

uninstall-local:
	for page in $(srcdir)/docs/*.md; do rm -f '$(DESTDIR)$(docdir)'/"$${page##*/}"; done
	! cmp -s $(srcdir)/etc/outboxd.ini '$(installed_ini)' || rm -f '$(installed_ini)'
