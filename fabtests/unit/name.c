#include <weft/base/map.h>
#include "unit.h"

Test(name, survives_the_trip_through_a_socket_address)
{
	const struct weft_name names[] = { make_name("127.0.0.1", 80),
					   make_name("fd00::1", 65535) };
	const socklen_t sizes[] = { sizeof(struct sockaddr_in), sizeof(struct sockaddr_in6) };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		union weft_sockaddr sockaddr;
		struct weft_name back;

		cr_assert_eq(weft_name_to_sockaddr(&names[i], &sockaddr), sizes[i]);
		cr_assert_eq(weft_name_from_sockaddr(&back, &sockaddr), 0);
		cr_assert_arr_eq(&back, &names[i], sizeof(back));
	}
}

Test(name, of_a_mapped_address_is_ipv4)
{
	struct weft_name mapped = make_name("::ffff:127.0.0.2", 7), name;
	union weft_sockaddr sockaddr;

	weft_name_to_sockaddr(&mapped, &sockaddr);
	cr_assert_eq(weft_name_from_sockaddr(&name, &sockaddr), 0);
	cr_assert(weft_name_is_valid(&name));
	assert_name_is(&name, "127.0.0.2:7");
}

Test(name, cannot_be_made_of_another_family)
{
	struct sockaddr local = { .sa_family = AF_UNIX };
	struct weft_name name;

	cr_assert_eq(weft_name_from_sockaddr(&name, &local), -FI_EINVAL);
}

Test(name, is_invalid_with_any_stray_field)
{
	const struct weft_name good = make_opaque_name("127.0.0.1", 1);
	struct weft_name bad[] = { good,
				   good,
				   good,
				   good,
				   good,
				   good,
				   make_name("fe80::1", 1),
				   make_name("::ffff:127.0.0.1", 1) };

	bad[0].magic = 0;
	bad[1].family = AF_UNIX;
	bad[2] = make_name("127.0.0.1", 1);
	bad[2].other_port = 1;
	bad[3].ip[4] = 1;
	bad[4].token = 0;
	bad[5].incarnation = 0;
	cr_assert(weft_name_is_valid(&good));
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		cr_assert_not(weft_name_is_valid(&bad[i]), "case %zu", i);
}

Test(name, is_a_wildcard_only_with_no_address)
{
	struct weft_name any4 = make_name("0.0.0.0", 1), any6 = make_name("::", 1);
	struct weft_name loopback = make_name("::1", 0);

	cr_assert(weft_name_is_wildcard(&any4));
	cr_assert(weft_name_is_wildcard(&any6));
	cr_assert_not(weft_name_is_wildcard(&loopback));
}

Test(name, ids_differ_between_addresses_and_ports)
{
	struct weft_name bases[] = { make_name("0.0.0.0", 0), make_name("fd00::", 0) };
	struct weft_map seen = { 0 };

	for (unsigned int i = 0; i < 2 * 65536; i++) {
		struct weft_name name = bases[i >> 16];

		name.ip[3] = (uint8_t)(i >> 8);
		name.port = i & 0xff;
		if (!weft_name_id(&name) || weft_map_put(&seen, weft_name_id(&name), &seen))
			break;
	}
	cr_assert_eq(seen.count, (size_t)2 * 65536);
	weft_map_clear(&seen);
}

Test(name, id_tells_a_restarted_endpoint_from_the_old_one)
{
	struct weft_name old = make_opaque_name("127.0.0.1", 9), restarted = old;

	restarted.incarnation++;
	cr_assert_neq(weft_name_id(&old), weft_name_id(&restarted));
}
