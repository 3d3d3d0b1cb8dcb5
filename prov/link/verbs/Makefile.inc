prov_libweft_la_SOURCES += \
	prov/link/verbs/choice.c \
	prov/link/verbs/choice.h \
	prov/link/verbs/completions.c \
	prov/link/verbs/completions.h \
	prov/link/verbs/device.c \
	prov/link/verbs/device.h \
	prov/link/verbs/facts.c \
	prov/link/verbs/fork.c \
	prov/link/verbs/fork.h \
	prov/link/verbs/loopback.c \
	prov/link/verbs/numa.c \
	prov/link/verbs/numa.h \
	prov/link/verbs/path.c \
	prov/link/verbs/path.h \
	prov/link/verbs/pin.c \
	prov/link/verbs/port.c \
	prov/link/verbs/port.h \
	prov/link/verbs/qp.c \
	prov/link/verbs/qp.h \
	prov/link/verbs/route.c \
	prov/link/verbs/route.h \
	prov/link/verbs/slab.c \
	prov/link/verbs/slab.h \
	prov/link/verbs/thread_domain.c \
	prov/link/verbs/thread_domain.h
