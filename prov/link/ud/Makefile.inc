prov_libweft_la_SOURCES += \
	prov/link/ud/agenda.c \
	prov/link/ud/agenda.h \
	prov/link/ud/flow.c \
	prov/link/ud/flow.h \
	prov/link/ud/link.c \
	prov/link/ud/loss.c \
	prov/link/ud/poll.c \
	prov/link/ud/queue.c \
	prov/link/ud/queue.h \
	prov/link/ud/receive.c \
	prov/link/ud/send.c \
	prov/link/ud/stock.h \
	prov/link/ud/traffic.h \
	prov/link/ud/ud.h \
	prov/link/ud/wire.h
