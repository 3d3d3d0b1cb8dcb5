/* Which silent peers are given up, and which are waited for. */
#include <signal.h>
#include <unistd.h>
#include "api/process.h"
#include "victim.h"

#define SECOND UINT64_C(1000000000)

RIG_TEST(probing, an_idle_peer_that_died_is_let_go_and_its_successor_is_reached, ALONE,
	 .prepare = lab_least_timeout)
{
	struct victim first, second;
	struct rig_ep ep;

	rig_ep_open(&ep, &(struct rig_ep_options){ .addr_format = FI_SOCKADDR_IN });
	victim_start(&first, &ep, NULL);
	lab_write((struct lab_word){ &ep, &first.window, 0 }, 7);
	rig_equal(rig_counter(&ep, "qp_active"), 1);
	victim_signal(&first, SIGTERM);
	victim_start(&second, &ep, &first);

	/* Nothing polls, and nothing is owed. */
	while (RIG_HERE(!rig_counter(&ep, "peers_lost")))
		usleep(10000);
	rig_equal(rig_counter(&ep, "qp_active"), 0);
	rig_equal(lab_read((struct lab_word){ &ep, &second.window, 0 }), 0);
	rig_equal(rig_counter(&ep, "peers_rc"), 2);
	victim_signal(&second, SIGKILL);
	rig_ep_close(&ep);
}

RIG_TEST(probing, a_killed_peer_is_lost_although_its_child_lives, ALONE,
	 .prepare = lab_least_timeout)
{
	struct victim victim;
	struct rig_ep ep;
	struct lab_word word = { &ep, &victim.window, 0 };
	uint32_t fetched;

	lab_open(&ep, 0);
	victim_start(&victim, &ep, NULL);
	lab_borrow(word);
	victim_fork(&victim);
	lab_borrow(word);
	rig_equal(rig_counter(&ep, "reconnects"), 0);

	victim_signal(&victim, SIGKILL);
	lab_post_add_one32(word, &fetched);
	rig_failed(&ep, &fetched, FI_ECONNRESET);
	rig_ep_close(&ep);
}

RIG_TEST(probing, a_stopped_peer_is_waited_for_past_the_timeout, .prepare = lab_least_timeout)
{
	struct fi_cq_err_entry entry;
	uint64_t posted, end;
	uint32_t fetched;

	lab_borrow(lab_word(rig, 0));
	rig_stop(rig, rig->target);
	lab_post_add_one32(lab_word(rig, 0), &fetched);
	posted = interposer_peer_counts().posted;
	end = lab_now() + LAB_LEAST_TIMEOUT;
	while (RIG_HERE(lab_now() < end || interposer_peer_counts().posted == posted)) {
		rig_true(!rig_poll(&rig->ep, &entry));
		usleep(10000);
	}
	rig_ok(kill(rig_pid(rig, rig->target), SIGCONT));
	rig_done(&rig->ep, &fetched);
	rig_equal(rig_counter(&rig->ep, "peers_lost"), 0);
}

/* Half of the timeout is the link's, which must leave time to send a probe as well. */
RIG_TEST(probing, retries_take_about_a_third_of_the_timeout, ALONE)
{
	static const char *const seconds[] = { "2", "10", "86400" };

	for (size_t i = 0; i < RIG_COUNT(seconds); i++) {
		uint64_t timeout = strtoull(seconds[i], NULL, 10) * SECOND;
		struct rig_remote window;
		struct rig_ep eps[2];

		rig_note("%s seconds", seconds[i]);
		setenv("FI_WEFT_TIMEOUT", seconds[i], 1);
		lab_open(&eps[0], 0);
		lab_open(&eps[1], 1);
		window = rig_neighbour(&eps[0], &eps[1]);
		lab_read((struct lab_word){ &eps[0], &window, 0 });
		rig_true(interposer_retry_time() > timeout / 4);
		rig_true(interposer_retry_time() <= timeout / 3);
		rig_ep_close(&eps[0]);
		rig_ep_close(&eps[1]);
	}
}
