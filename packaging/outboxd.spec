Name:           outboxd
Version:        0.1.0
Release:        1%{?dist}
Summary:        Transactional outbox relay for PostgreSQL
License:        Apache-2.0
Source0:        %{name}-%{version}.tar.gz

BuildRequires:  gcc make systemd-rpm-macros
BuildRequires:  pkgconfig(glib-2.0) pkgconfig(inih) pkgconfig(jansson) pkgconfig(jemalloc) pkgconfig(libxxhash)
BuildRequires:  pkgconfig(libmicrohttpd) pkgconfig(libpq) pkgconfig(libsystemd) pkgconfig(libuv)
BuildRequires:  pkgconfig(gnutls) pkgconfig(libcurl) pkgconfig(librabbitmq) pkgconfig(openssl) pkgconfig(rdkafka)
Requires(pre):  shadow-utils
Provides:       user(outboxd) group(outboxd)

%description
An application writes an event in the same transaction as its data, and
outboxd delivers it at least once, in order per key. This package holds the
daemon, its systemd service and the file transport.

%package kafka
Summary:        Kafka plugin for outboxd
Requires:       %{name}%{?_isa} = %{version}-%{release}

%description kafka
Publishes events to Apache Kafka, and consumes topics into the inbox.

%package amqp
Summary:        RabbitMQ plugin for outboxd
Requires:       %{name}%{?_isa} = %{version}-%{release}

%description amqp
Publishes events over AMQP 0-9-1, and consumes queues into the inbox.

%package http
Summary:        HTTP plugin for outboxd
Requires:       %{name}%{?_isa} = %{version}-%{release}

%description http
Delivers events to HTTP endpoints, and receives signed callbacks into the inbox.

%package devel
Summary:        Plugin kit for outboxd
Requires:       %{name}%{?_isa} = %{version}-%{release}
Provides:       %{name}-dev = %{version}-%{release}

%description devel
The header, pkg-config file and examples for writing a transport in C.

%prep
%autosetup

%build
%configure --docdir=%{_docdir}/%{name}
%make_build

%install
%make_install
rm %{buildroot}%{_libdir}/%{name}/*.la %{buildroot}%{_docdir}/%{name}/LICENSE
mkdir -p %{buildroot}%{_localstatedir}/lib/%{name}

%pre
getent passwd outboxd >/dev/null ||
    useradd --system --user-group --home-dir %{_localstatedir}/lib/%{name} --shell /sbin/nologin outboxd

%post
%systemd_post outboxd.service

%preun
%systemd_preun outboxd.service

%postun
%systemd_postun_with_restart outboxd.service

%files
%license packaging/LICENSE
%{_bindir}/outboxd
%dir %{_libdir}/%{name}
%{_libdir}/%{name}/file.so
%{_prefix}/lib/systemd/system/outboxd.service
%dir %attr(0750,root,outboxd) %{_sysconfdir}/%{name}
%dir %{_sysconfdir}/%{name}/conf.d
%config(noreplace) %attr(0640,root,outboxd) %{_sysconfdir}/%{name}/outboxd.ini
%dir %attr(0750,outboxd,outboxd) %{_localstatedir}/lib/%{name}
%{_datadir}/bash-completion/completions/outboxd
%{_mandir}/man1/outboxd.1*
%{_mandir}/man5/outboxd.ini.5*
%dir %{_docdir}/%{name}
%{_docdir}/%{name}/*.md
%{_docdir}/%{name}/grafana-dashboard.json
%{_docdir}/%{name}/prometheus-alerts.yml

%files kafka
%{_libdir}/%{name}/kafka.so

%files amqp
%{_libdir}/%{name}/amqp.so

%files http
%{_libdir}/%{name}/http.so
%{_datadir}/%{name}

%files devel
%{_includedir}/%{name}
%{_libdir}/pkgconfig/outboxd.pc
%{_docdir}/%{name}/examples

%changelog
* Mon Jan 04 2027 The outboxd maintainers <maintainers@outboxd.example> - 0.1.0-1
- First release.
