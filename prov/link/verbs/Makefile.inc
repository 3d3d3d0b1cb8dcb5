prov_libweft_la_SOURCES += \
	prov/link/verbs/ah_cache.c \
	prov/link/verbs/ah_cache.h \
	prov/link/verbs/cq.c \
	prov/link/verbs/cq.h \
	prov/link/verbs/fork.c \
	prov/link/verbs/fork.h \
	prov/link/verbs/loopback.c \
	prov/link/verbs/mw.c \
	prov/link/verbs/mw.h \
	prov/link/verbs/nic.c \
	prov/link/verbs/nic_impl.h \
	prov/link/verbs/path.c \
	prov/link/verbs/path.h \
	prov/link/verbs/pin.c \
	prov/link/verbs/port_watch.c \
	prov/link/verbs/port_watch.h \
	prov/link/verbs/qp.c \
	prov/link/verbs/qp.h \
	prov/link/verbs/quirks.c \
	prov/link/verbs/quirks.h \
	prov/link/verbs/resolver.c \
	prov/link/verbs/resolver.h \
	prov/link/verbs/slab.c \
	prov/link/verbs/slab.h \
	prov/link/verbs/thread_domain.c \
	prov/link/verbs/thread_domain.h
