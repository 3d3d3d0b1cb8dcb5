check_PROGRAMS += fabtests/peers/loss-tests
fabtests_peers_loss_tests_SOURCES = fabtests/peers/delivery.c fabtests/peers/loss.c
fabtests_peers_loss_tests_CPPFLAGS = $(RIG_CPPFLAGS)
fabtests_peers_loss_tests_LDADD = fabtests/librig.la

check_PROGRAMS += fabtests/peers/socket-tests
fabtests_peers_socket_tests_SOURCES = \
	fabtests/peers/bulk.c \
	fabtests/peers/exchange.c \
	fabtests/peers/exchange.h \
	fabtests/peers/failover.c \
	fabtests/peers/sockets.c
fabtests_peers_socket_tests_CPPFLAGS = $(RIG_CPPFLAGS)
fabtests_peers_socket_tests_LDADD = fabtests/librig.la

check_PROGRAMS += fabtests/peers/sharing-tests
fabtests_peers_sharing_tests_SOURCES = fabtests/peers/sharing.c
fabtests_peers_sharing_tests_CPPFLAGS = $(RIG_CPPFLAGS)
fabtests_peers_sharing_tests_LDADD = fabtests/librig.la

check_PROGRAMS += fabtests/peers/crowd-tests
fabtests_peers_crowd_tests_SOURCES = fabtests/peers/crowd.c
fabtests_peers_crowd_tests_CPPFLAGS = $(RIG_CPPFLAGS)
fabtests_peers_crowd_tests_LDADD = fabtests/librig.la

check_PROGRAMS += fabtests/peers/numa-tests
fabtests_peers_numa_tests_SOURCES = fabtests/peers/numa.c
fabtests_peers_numa_tests_CPPFLAGS = $(RIG_CPPFLAGS)
fabtests_peers_numa_tests_LDADD = fabtests/librig.la
