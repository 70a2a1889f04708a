/*
 * The wake-up protocol of src/link/waking.c and src/engine, for one ring. A lost wake-up leaves a
 * process blocked for ever, which spin reports as an invalid end state.
 *
 * Each side's stores wait in a buffer until a fence, or until they happen to drain. Defining one of
 * the WITHOUT_ names removes a step, to show that the check notices.
 */
#define BURSTS 3
#define CAPACITY 2
#define CALLS 3

mtype = { SERVING, WATCHING, ASLEEP };

/* Each shared word: as its writer last stored it, and as the other side sees it. */
byte produced, seen_produced, producer_sleep, seen_producer_sleep;
byte consumed, seen_consumed, consumer_sleep, seen_consumer_sleep;
/* The ring's socket in each direction, and the thread's eventfd. */
bool consumer_bell, producer_bell, kicked;

/* The consumer's engine. */
mtype state = SERVING;
bool locked, needs_look, found, program_polls;
byte last_sleep, woke_producer;

inline producer_fence() { atomic { seen_produced = produced; seen_producer_sleep = producer_sleep } }
inline consumer_fence() { atomic { seen_consumed = consumed; seen_consumer_sleep = consumer_sleep } }

active proctype store_buffers()
{
end:	do
	:: atomic { seen_produced != produced -> seen_produced = produced }
	:: atomic { seen_consumed != consumed -> seen_consumed = consumed }
	:: atomic { seen_producer_sleep != producer_sleep -> seen_producer_sleep = producer_sleep }
	:: atomic { seen_consumer_sleep != consumer_sleep -> seen_consumer_sleep = consumer_sleep }
	od
}

/* A producer whose program never polls, so that it sleeps whenever the ring is full. */
active proctype producer()
{
	byte woke, word, sleeps;

	do
	:: produced == BURSTS -> break
	:: produced < BURSTS && produced - seen_consumed < CAPACITY ->
		produced++;
#ifndef WITHOUT_PUBLISH_FENCE
		producer_fence();
#endif
		word = seen_consumer_sleep;
		if
		:: word && word != woke -> woke = word; consumer_bell = true
		:: else
		fi
	:: else ->
		sleeps++;
		producer_sleep = sleeps;
#ifndef WITHOUT_ROOM_FENCE
		producer_fence();
#endif
		if
		:: produced - seen_consumed < CAPACITY
		:: else -> atomic { producer_bell -> producer_bell = false }
		fi;
		producer_sleep = 0
	od
}

active proctype everything_arrives()
{
	consumed == BURSTS
}

inline lock() { atomic { !locked -> locked = true } }

inline unlock()
{
	atomic {
		if
		:: state == ASLEEP && needs_look -> state = SERVING; kicked = true
		:: else
		fi;
		found = false;
		locked = false
	}
}

/* A batch has a budget, so it may leave bursts behind. */
inline progress()
{
	found = seen_produced > consumed;
	if
	:: found ->
		consumed++;
		consumer_fence();
		atomic {
			if
			:: seen_producer_sleep && seen_producer_sleep != woke_producer ->
				woke_producer = seen_producer_sleep; producer_bell = true
			:: else
			fi
		}
	:: else
	fi
}

inline rings_sleep()
{
	atomic { last_sleep++; consumer_sleep = last_sleep }
#ifndef WITHOUT_SLEEP_FENCE
	consumer_fence()
#endif
}

inline read_socket()
{
	atomic {
#ifndef WITHOUT_NEEDS_LOOK
		needs_look = needs_look || consumer_bell;
#endif
		consumer_bell = false
	}
}

inline ask_to_be_woken()
{
	rings_sleep();
	progress();
	needs_look = needs_look || found
}

active proctype thread()
{
	bool polls_lately;

	lock();
	do
	:: progress();
		if
		/* watch(): the watchdog wakes it, so it waits for nothing. */
		:: atomic { polls_lately != program_polls -> polls_lately = program_polls; state = WATCHING };
			unlock()
		:: true ->
			needs_look = false;
			rings_sleep();
			progress();
			if
			:: found -> unlock()
			:: else ->
				state = ASLEEP;
				unlock();
end:				atomic { consumer_bell || kicked -> kicked = false }
			fi
		fi;
		lock();
		state = SERVING;
		consumer_sleep = 0;
		read_socket()
	od
}

/* The consumer's program makes a few calls of any kind, and then none. */
active proctype program()
{
	byte calls;

	do
	:: break
	:: calls < CALLS ->
		calls++;
		lock();
		if
		:: progress(); program_polls = !program_polls
		/* engine_catch_up(), which may read a wake-up that was meant for the thread. */
		:: read_socket(); progress()
		/* engine_hand_over() */
		:: state == WATCHING -> state = ASLEEP; needs_look = false; ask_to_be_woken()
		/* poll_for_event() */
		:: consumer_sleep = 0;
			progress();
			if
			:: state == ASLEEP -> ask_to_be_woken()
			:: else
			fi
		fi;
		unlock()
	od
}
