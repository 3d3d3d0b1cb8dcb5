check_PROGRAMS += fabtests/chaos/chaos
fabtests_chaos_chaos_SOURCES = \
	fabtests/chaos/bulk.c \
	fabtests/chaos/bulk.h \
	fabtests/chaos/chaos.h \
	fabtests/chaos/faults.c \
	fabtests/chaos/ledger.c \
	fabtests/chaos/ledger.h \
	fabtests/chaos/main.c \
	fabtests/chaos/network.c \
	fabtests/chaos/outages.c \
	fabtests/chaos/pages.c \
	fabtests/chaos/pages.h \
	fabtests/chaos/rank.c \
	fabtests/chaos/traffic.c \
	fabtests/chaos/traffic.h
fabtests_chaos_chaos_CPPFLAGS = $(RIG_CPPFLAGS)
fabtests_chaos_chaos_CFLAGS = $(AM_CFLAGS) -Wno-missing-field-initializers
fabtests_chaos_chaos_LDFLAGS = -no-install
fabtests_chaos_chaos_LDADD = fabtests/lab/libinterposer.la fabtests/librig.la $(VERBS_LIBS) -ldl
