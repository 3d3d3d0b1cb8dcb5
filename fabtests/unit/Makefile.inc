check_PROGRAMS += fabtests/unit/unit-tests
TESTS += fabtests/unit/unit-tests
fabtests_unit_unit_tests_SOURCES = \
	fabtests/rig/reference_narrow.c \
	fabtests/rig/runner.c \
	fabtests/rig/runner.h \
	fabtests/rig/tsan.c \
	fabtests/unit/address.c \
	fabtests/unit/ah_cache.c \
	fabtests/unit/av_table.c \
	fabtests/unit/containers.c \
	fabtests/unit/copy_nt.c \
	fabtests/unit/cq_ring.c \
	fabtests/unit/doubt.c \
	fabtests/unit/getinfo.c \
	fabtests/unit/gid_select.c \
	fabtests/unit/kernels.c \
	fabtests/unit/latch.c \
	fabtests/unit/name.c \
	fabtests/unit/narrow.c \
	fabtests/unit/peer.c \
	fabtests/unit/pieces.c \
	fabtests/unit/poller.c \
	fabtests/unit/port_order.c \
	fabtests/unit/provider.c \
	fabtests/unit/rails.c \
	fabtests/unit/settings.c \
	fabtests/unit/threads.c \
	fabtests/unit/unit.h
fabtests_unit_unit_tests_CPPFLAGS = $(prov_libweft_la_CPPFLAGS) -I$(srcdir)/fabtests $(CRITERION_CFLAGS)
fabtests_unit_unit_tests_LDADD = prov/libweft.la $(CRITERION_LIBS)

# A program of its own, because it stands in for the worker.
check_PROGRAMS += fabtests/unit/waiting-tests
fabtests_unit_waiting_tests_SOURCES = fabtests/rig/runner.c fabtests/rig/tsan.c fabtests/unit/wait.c
fabtests_unit_waiting_tests_CPPFLAGS = $(fabtests_unit_unit_tests_CPPFLAGS)
fabtests_unit_waiting_tests_LDADD = $(fabtests_unit_unit_tests_LDADD)

# Likewise, because it stands in for the NIC.
check_PROGRAMS += fabtests/unit/cache-tests
fabtests_unit_cache_tests_SOURCES = \
	fabtests/rig/page_changes.c \
	fabtests/rig/page_changes.h \
	fabtests/rig/runner.c \
	fabtests/rig/tsan.c \
	fabtests/unit/pin_cache.c \
	fabtests/unit/pin_nic.c \
	fabtests/unit/pin_nic.h \
	fabtests/unit/pin_stale.c
fabtests_unit_cache_tests_CPPFLAGS = $(fabtests_unit_unit_tests_CPPFLAGS)
fabtests_unit_cache_tests_LDFLAGS = -Wl,--wrap=weft_nic_pin,--wrap=weft_nic_unpin \
	-Wl,--wrap=mincore,--wrap=getrusage,--wrap=clock_gettime,--wrap=getrlimit,--wrap=syscall
fabtests_unit_cache_tests_LDADD = $(fabtests_unit_unit_tests_LDADD)
