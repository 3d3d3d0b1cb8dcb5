prov_libweft_la_SOURCES += \
	include/weft/base/alloc.h \
	include/weft/base/clock.h \
	include/weft/base/compiler.h \
	include/weft/base/fork.h \
	include/weft/base/iov.h \
	include/weft/base/list.h \
	include/weft/base/lock.h \
	include/weft/base/log.h \
	include/weft/base/map.h \
	include/weft/base/name.h \
	include/weft/base/poller.h \
	include/weft/base/pool.h \
	include/weft/base/random.h \
	include/weft/base/service.h \
	include/weft/base/settings.h \
	include/weft/base/stats.h \
	prov/base/fork.c \
	prov/base/lock.c \
	prov/base/log.c \
	prov/base/map.c \
	prov/base/name.c \
	prov/base/poller.c \
	prov/base/pool.c \
	prov/base/random.c \
	prov/base/service.c \
	prov/base/settings.c \
	prov/base/stats.c
