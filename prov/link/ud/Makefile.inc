prov_libweft_la_SOURCES += \
	prov/link/ud/congestion.c \
	prov/link/ud/congestion.h \
	prov/link/ud/flow.c \
	prov/link/ud/flow.h \
	prov/link/ud/flow_impl.h \
	prov/link/ud/hand_back.c \
	prov/link/ud/hand_back.h \
	prov/link/ud/link.c \
	prov/link/ud/poll.c \
	prov/link/ud/poll.h \
	prov/link/ud/qp.c \
	prov/link/ud/qp.h \
	prov/link/ud/receive.c \
	prov/link/ud/receive.h \
	prov/link/ud/send.c \
	prov/link/ud/send.h \
	prov/link/ud/timer_heap.c \
	prov/link/ud/timer_heap.h \
	prov/link/ud/ud.h \
	prov/link/ud/wire.h
