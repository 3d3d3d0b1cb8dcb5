# The provider with a sixth link.
check_LTLIBRARIES += fabtests/link/libweft-fi.la
fabtests_link_libweft_fi_la_SOURCES = fabtests/link/dgram.c fabtests/link/list.c fabtests/link/list.h
fabtests_link_libweft_fi_la_CPPFLAGS = $(prov_libweft_la_CPPFLAGS)
fabtests_link_libweft_fi_la_CFLAGS = $(prov_libweft_la_CFLAGS)
fabtests_link_libweft_fi_la_LIBADD = $(prov_libweft_la_LIBADD) \
	$(filter-out prov/base/%-settings.lo prov/link/%-links.lo,$(prov_libweft_la_OBJECTS))
fabtests_link_libweft_fi_la_DEPENDENCIES = prov/libweft.la
fabtests_link_libweft_fi_la_LDFLAGS = $(prov_libweft_fi_la_LDFLAGS)

check_PROGRAMS += fabtests/link/link-tests
fabtests_link_link_tests_SOURCES = fabtests/link/new_link.c
fabtests_link_link_tests_CPPFLAGS = $(RIG_CPPFLAGS) -DPLUGIN_PATH='"$(abs_builddir)/fabtests/link/.libs"'
fabtests_link_link_tests_LDADD = fabtests/librig.la
EXTRA_fabtests_link_link_tests_DEPENDENCIES = fabtests/link/libweft-fi.la
