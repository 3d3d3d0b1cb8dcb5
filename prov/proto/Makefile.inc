prov_libweft_la_SOURCES += \
	include/weft/proto/counter.h \
	include/weft/proto/directory.h \
	include/weft/proto/inbox.h \
	include/weft/proto/kernels.h \
	include/weft/proto/limits.h \
	include/weft/proto/queue.h \
	include/weft/proto/request.h \
	include/weft/proto/shared_directory.h \
	include/weft/proto/space.h \
	include/weft/proto/transport.h \
	include/weft/proto/trigger.h \
	include/weft/proto/wait.h \
	prov/proto/counter.c \
	prov/proto/directory.c \
	prov/proto/kernels.c \
	prov/proto/queue.c \
	prov/proto/shared_directory.c \
	prov/proto/trigger.c \
	prov/proto/wait.c
