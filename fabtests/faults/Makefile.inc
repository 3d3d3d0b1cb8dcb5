check_PROGRAMS += fabtests/faults/fault-tests
fabtests_faults_fault_tests_SOURCES = \
	fabtests/faults/calls.h \
	fabtests/faults/census.c \
	fabtests/faults/census.h \
	fabtests/faults/hook.c \
	fabtests/faults/hook.h \
	fabtests/faults/rounds.c \
	fabtests/faults/shortage.c \
	fabtests/faults/strangers.c \
	fabtests/faults/sweep.c \
	fabtests/faults/teardown.c \
	fabtests/faults/trial.c \
	fabtests/faults/trial.h \
	fabtests/faults/trial_connections.c \
	fabtests/faults/trial_objects.c \
	fabtests/faults/trial_transfers.c
fabtests_faults_fault_tests_CPPFLAGS = $(RIG_CPPFLAGS) $(VERBS_CFLAGS)
fabtests_faults_fault_tests_LDFLAGS = -no-install
fabtests_faults_fault_tests_LDADD = fabtests/lab/libinterposer.la fabtests/librig.la
