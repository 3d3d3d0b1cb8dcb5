# A program that uses the rig takes $(RIG_CPPFLAGS) and links fabtests/librig.la.
RIG_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/fabtests $(CRITERION_CFLAGS)

check_LTLIBRARIES += fabtests/librig.la
fabtests_librig_la_SOURCES = \
	fabtests/rig/board.c \
	fabtests/rig/check.c \
	fabtests/rig/check.h \
	fabtests/rig/completion.c \
	fabtests/rig/endpoint.c \
	fabtests/rig/endpoint.h \
	fabtests/rig/remote.c \
	fabtests/rig/rig.h \
	fabtests/rig/run.c \
	fabtests/rig/shared.h
fabtests_librig_la_CPPFLAGS = $(RIG_CPPFLAGS) -DRIG_PROVIDER_PATH='"$(abs_builddir)/prov/.libs"'
fabtests_librig_la_LIBADD = $(FABRIC_LIBS) $(CRITERION_LIBS)
