# The layers are one convenience library, so that the unit tests can link them too.
noinst_LTLIBRARIES += prov/libweft.la
prov_libweft_la_SOURCES = common/site_file.c include/common/run_notice.h include/common/site_file.h \
	include/common/snapshot.h
prov_libweft_la_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/prov $(VERBS_CFLAGS) $(NETTLE_CFLAGS)
prov_libweft_la_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden
prov_libweft_la_LIBADD = $(FABRIC_LIBS) $(VERBS_LIBS) $(NETTLE_LIBS)

include prov/base/Makefile.inc
include prov/link/Makefile.inc
include prov/link/ud/Makefile.inc
include prov/proto/Makefile.inc
include prov/api/Makefile.inc

providerdir = $(libdir)/libfabric
noinst_LTLIBRARIES += prov/libweft-fi.la
prov_libweft_fi_la_SOURCES =
prov_libweft_fi_la_LIBADD = prov/libweft.la
# libfabric unloads its providers at exit, when other threads may still be polling.
prov_libweft_fi_la_LDFLAGS = -module -avoid-version -shared -rpath $(providerdir) -Wl,-z,nodelete

# Not by libtool, which would add a .la file and advice on linking.
install-exec-local: prov/libweft-fi.la prov/mca_osc_weft.la
	$(MKDIR_P) '$(DESTDIR)$(providerdir)'
	$(INSTALL_PROGRAM) prov/.libs/libweft-fi.so prov/.libs/mca_osc_weft.so '$(DESTDIR)$(providerdir)'

uninstall-local:
	rm -f '$(DESTDIR)$(providerdir)/libweft-fi.so' '$(DESTDIR)$(providerdir)/mca_osc_weft.so'

install-data-hook:
	@test -n '$(DESTDIR)' || test '$(providerdir)' -ef '$(FABRIC_LIBDIR)/libfabric' || \
		echo 'For libfabric to find weft: export FI_PROVIDER_PATH=$(providerdir)'
