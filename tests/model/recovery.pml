/*
 * Recovery under the RDMA protocol (docs/protocol.md), as src/transport implements it. Inlines are
 * named after the functions that they stand for. check.sh sets the sizes.
 *
 * Workers form a chain. Comm c goes from worker c to worker c + 1, so an inner worker both receives
 * and sends, and its fence cuts off both neighbours. Message m is meant for buffer m.
 *
 * The fabric keeps no order. Landing, the target's completion and the initiator's completion are
 * separate steps. Closing an endpoint loses its unread completions and stops writes addressed to
 * it, but what it has sent may still land.
 *
 * A failure is a fence at any moment, by any worker. That covers a silent rail, and an error for a
 * write that has landed, will land or is lost: the plugin's only response to an error is to fence.
 */

#ifndef COMMS
#define COMMS 2
#endif
#ifndef MESSAGES
#define MESSAGES 2 /* on the first comm; at most 4 */
#endif
#ifndef LATER_MESSAGES
#define LATER_MESSAGES 1 /* on the second */
#endif
#ifndef FAILURES
#define FAILURES 2
#endif
#ifndef SLOTS
#define SLOTS 1 /* at most 2 */
#endif
#ifndef CELLS
#define CELLS 0 /* at most 2 */
#endif
#ifndef STRIPES
#define STRIPES 0 /* 1: any write or replay may be cut in two */
#endif

/* Each of these removes one part of the protocol, to show that the search would notice. */
#define NO_FENCE_AT_RECEIVER 1
#define NO_FENCE_AT_SENDER 2
#define NO_USE_COUNTS 3
#define NO_SETTLED 4
#define ADOPT_ONE_HIGHER 5
#define KEEP_STRIPES 6
#ifndef FLAW
#define FLAW 0
#endif

/* Always 0. They only put a name into the text of a failed assertion. */
hidden byte write_after_release, read_after_release, wrong_bytes, completed_twice, peer_blamed,
  deadlock, endless_spreading;
#define require(condition, violation) assert(violation || (condition))

#define messages(c) (c == 0 -> MESSAGES : LATER_MESSAGES)
#if MESSAGES > LATER_MESSAGES
#define BUFFERS MESSAGES
#else
#define BUFFERS LATER_MESSAGES
#endif
#define ENTRIES (SLOTS + CELLS)
#define has(set, member) ((set) >> (member) & 1)

/* The writes that a message can cause, as bits. The first two are also the halves of a buffer. */
#define FIRST_HALF 1
#define SECOND_HALF 2
#define WHOLE 4
#define EAGER 8
#define GRANT 16
#define DATA 15
#define BOTH_HALVES 3

#define IDLE 0
#define OFFERED 1
#define WRITTEN 2

#define GRANTED 0
#define UNCONFIRMED 1
#define DELIVERED 2

typedef Message {
  /* In the fabric. */
  byte held;      /* posted, and not completed at the initiator */
  byte flying;    /* on its way to an open endpoint */
  byte confirmed; /* its completion awaits the initiator */
  byte announced; /* its completion awaits the target */
  unsigned unfenced_reads : 1;
  unsigned unfenced_writes : 1;

  /* The send. */
  unsigned send_pending : 2;
  unsigned mode : 2;
  unsigned position : 1;

  /* The receive, and its grant. */
  unsigned receive_pending : 2;
  unsigned filled : 2;
  unsigned undelivered : 1;
  unsigned grant_slot : 1;
  unsigned grant_use : 3;
  unsigned grant_cells_freed : 2
}

typedef Slot {
  unsigned state : 2; /* at the sender */
  unsigned grant : 2;
  unsigned waiting : 1; /* at the receiver */
  unsigned buffer : 2;
  unsigned use : 3;
  unsigned stripes_seen : 2
}

typedef Cell {
  unsigned request : 2; /* at the sender */
  unsigned content : 3; /* at the receiver: a message plus 1 */
  unsigned index : 2
}

typedef Comm {
  Message message[BUFFERS];
  Slot slot[SLOTS];
  Cell cell[2];
  byte mailbox[ENTRIES]; /* a grant's sequence plus 1 */

  /* The sender. */
  unsigned sent : 3;
  unsigned grants_read : 3;
  unsigned paused : 1;
  unsigned cells_taken : 2; /* with messages of one cell, also cells_sent_ */
  unsigned cells_known_freed : 2;
  unsigned has_report : 1;
  unsigned report_waiting : 2;
  unsigned report_cells : 2;
  byte report_uses;

  /* The receiver. */
  unsigned posted : 3;
  unsigned last_freed : 1;
  unsigned cells_unclaimed : 2;
  unsigned cells_arrived : 2;
  unsigned cells_freed : 2
}

Comm comm[COMMS];
byte generation[COMMS + 1];
byte failures_left = FAILURES;

/* Session ends: 2c sends on comm c, and 2c + 1 receives. */
#define worker_of(end) (((end) + 1) / 2)
#define FENCED 0
#define SYNCHRONISED 1
#define UP 2
byte session[2 * COMMS] = UP;

/* Numbered control messages arrive once and in order: kind, generation, slots, cells, counts. */
mtype = { hello, report, settled };
chan inbox[2 * COMMS] = [2 * FAILURES] of { mtype, byte, byte, byte, byte };

hidden byte e, i, j, at, finished, heard, slots, cells, counts, lacks_slot, lacks_cell;

#define C comm[c]
#define M(m) comm[c].message[m]
#define nibble(packed, n) ((packed) >> 4 * (n) & 15)

inline tell(end, kind, first, second, third) {
  assert(len(inbox[(end) ^ 1]) < 2 * FAILURES);
  inbox[(end) ^ 1] ! kind, generation[worker_of(end)], first, second, third
}

/* The address is that of the peer's endpoint at our generation, which it may have closed since. */
inline post(m, writes) {
  M(m).held = M(m).held | (writes);
  if
  :: generation[c] == generation[c + 1] -> M(m).flying = M(m).flying | (writes)
  :: else
  fi
}

/* The sender. */

inline send_event(m) {
  require(M(m).send_pending != 0, completed_twice);
  M(m).send_pending--;
  require(M(m).send_pending != 0 || !(M(m).held & DATA || M(m).unfenced_reads), read_after_release)
}

inline write_granted(m, striped) {
  require(C.slot[M(m).position].grant == m, wrong_bytes);
  M(m).send_pending = 1 + striped;
  post(m, (striped -> BOTH_HALVES : WHOLE))
}

inline take_grant() {
  i = C.grants_read;
  at = M(i).grant_slot;
  require(C.slot[at].state != OFFERED, peer_blamed);
  C.slot[at].grant = i;
  C.cells_known_freed = M(i).grant_cells_freed;
  C.grants_read++;
  if
  :: i < C.sent ->
    require(C.cell[M(i).position].request == i, completed_twice);
    send_event(i);
    C.slot[at].state = IDLE
  :: else -> C.slot[at].state = OFFERED
  fi
}

inline send_granted(striped) {
  i = C.sent;
  C.sent++;
  M(i).position = M(i).grant_slot;
  C.slot[M(i).position].state = WRITTEN;
  write_granted(i, striped)
}

#define free_cells (~(C.cells_taken ^ C.cells_known_freed) & (1 << CELLS) - 1)
inline send_eager() {
  i = C.sent;
  C.sent++;
  at = !has(free_cells, 0);
  M(i).position = at;
  M(i).mode = UNCONFIRMED;
  M(i).send_pending = 2;
  C.cell[at].request = i;
  C.cells_taken = C.cells_taken ^ 1 << at;
  post(i, EAGER)
}

inline forget_report() {
  C.has_report = 0;
  C.report_waiting = 0;
  C.report_cells = 0;
  C.report_uses = 0
}

inline replay(striped) {
  lacks_slot = 0;
  for (i : 0 .. SLOTS - 1) {
    lacks_slot = lacks_slot | (C.slot[i].state == WRITTEN && has(C.report_waiting, i) &&
      (nibble(C.report_uses, i) == M(C.slot[i].grant).grant_use || FLAW == NO_USE_COUNTS)) << i
  }
  lacks_cell = C.cells_taken ^ C.report_cells;

  for (j : 1 .. C.sent) {
    i = C.sent - j;
    at = M(i).position;
    if
    :: M(i).send_pending == 0 || M(i).mode == DELIVERED
    :: M(i).send_pending != 0 && M(i).mode == GRANTED ->
      if
      :: has(lacks_slot, at) && C.slot[at].grant == i ->
        lacks_slot = lacks_slot ^ 1 << at;
        write_granted(i, striped)
      :: else ->
        M(i).send_pending = 1;
        send_event(i)
      fi
    :: else ->
      if
      :: has(lacks_cell, at) && C.cell[at].request == i ->
        lacks_cell = lacks_cell ^ 1 << at;
        post(i, EAGER)
      :: else ->
        M(i).mode = DELIVERED;
        send_event(i)
      fi
    fi
  }

  if
  :: (lacks_slot || lacks_cell) && FLAW != NO_SETTLED ->
    tell(2 * c, settled, lacks_slot, lacks_cell, C.cell[0].request | C.cell[1].request << 4)
  :: else
  fi;
  forget_report();
  C.paused = 0
}

/* The receiver. */

inline receive_event(m) {
  require(M(m).receive_pending != 0, completed_twice);
  M(m).receive_pending--
}

inline finish(s) {
  finished = C.slot[s].buffer;
  require(M(finished).filled == BOTH_HALVES, wrong_bytes);
  receive_event(finished);
  C.slot[s].waiting = 0;
  C.slot[s].stripes_seen = 0;
  C.last_freed = s
}

inline apply_stripe(s, stripe) {
  require(C.slot[s].waiting && (C.slot[s].stripes_seen & (stripe)) == 0, peer_blamed);
  C.slot[s].stripes_seen = C.slot[s].stripes_seen | (stripe);
  if
  :: C.slot[s].stripes_seen == BOTH_HALVES -> finish(s)
  :: else
  fi
}

/* Copies a cell out if the buffer for its message is waiting. */
inline claim(k) {
  at = M(C.cell[k].index).grant_slot;
  if
  :: has(C.cells_unclaimed, k) && C.cell[k].index < C.posted ->
    require(C.slot[at].waiting && C.slot[at].buffer == C.cell[k].index, completed_twice);
    require(C.cell[k].content == C.slot[at].buffer + 1, wrong_bytes);
    M(C.slot[at].buffer).filled = BOTH_HALVES;
    C.cells_unclaimed = C.cells_unclaimed ^ 1 << k;
    C.cells_freed = C.cells_freed ^ 1 << k;
    finish(at)
  :: else
  fi
}

inline take_eager(k, m) {
  require(!has(C.cells_unclaimed, k), peer_blamed);
  C.cell[k].index = m;
  C.cells_unclaimed = C.cells_unclaimed | 1 << k;
  C.cells_arrived = C.cells_arrived ^ 1 << k;
  claim(k)
}

#define first_free (C.slot[C.last_freed].waiting -> SLOTS - 1 - C.last_freed : C.last_freed)
inline try_receive() {
  j = C.posted;
  at = first_free;
  C.posted++;
  C.slot[at].waiting = 1;
  C.slot[at].buffer = j;
  C.slot[at].use++;
  M(j).receive_pending = 2;
  M(j).grant_slot = at;
  M(j).grant_use = C.slot[at].use;
  for (i : 0 .. CELLS - 1) { claim(i) }
  M(j).grant_cells_freed = C.cells_freed;
  M(j).undelivered = 1;
  if
  :: session[2 * c + 1] == UP -> post(j, GRANT)
  :: else
  fi
}

inline resume_receiver() {
  slots = 0;
  counts = 0;
  for (i : 0 .. SLOTS - 1) {
    slots = slots | C.slot[i].waiting << i;
    counts = counts | C.slot[i].use << 4 * i
  }
  tell(2 * c + 1, report, slots, C.cells_arrived, counts);
  for (i : 1 .. C.posted) {
    if
    :: M(i - 1).undelivered -> post(i - 1, GRANT)
    :: else
    fi
  }
  skip
}

/* The worker. */

#define E(m) comm[e / 2].message[m]
#define OURS (e % 2 -> GRANT : DATA)
inline fence(worker, next) {
  generation[worker] = next;
  require(generation[worker] <= FAILURES, endless_spreading);
  for (e : 0 .. 2 * COMMS - 1) {
    if
    :: worker_of(e) == worker ->
      for (i : 0 .. BUFFERS - 1) {
        if /* An endpoint that stays open is at least not polled again. */
        :: FLAW == NO_FENCE_AT_RECEIVER && e % 2 && E(i).flying & DATA -> E(i).unfenced_writes = 1
        :: FLAW == NO_FENCE_AT_SENDER && !(e % 2) && E(i).held & ~E(i).confirmed & DATA ->
          E(i).unfenced_reads = 1
        :: else
        fi;
        E(i).held = E(i).held & ~OURS;
        E(i).confirmed = E(i).confirmed & ~OURS;
        E(i).flying = E(i).flying & OURS;
        E(i).announced = E(i).announced & OURS
      }
      if
      :: e % 2 && FLAW != KEEP_STRIPES ->
        for (i : 0 .. SLOTS - 1) { comm[e / 2].slot[i].stripes_seen = 0 }
      :: !(e % 2) ->
        comm[e / 2].paused = 1;
        comm[e / 2].has_report = 0;
        comm[e / 2].report_waiting = 0;
        comm[e / 2].report_cells = 0;
        comm[e / 2].report_uses = 0
      :: else
      fi;
      session[e] = FENCED;
      tell(e, hello, 0, 0, 0)
    :: else
    fi
  }
  skip
}

/* A write to an endpoint that has closed fails too, and that uses up none of the failures. */
#define is_cut_off(c, m, writes) \
  (comm[c].message[m].held & ~comm[c].message[m].flying & ~comm[c].message[m].confirmed & writes)

active [2 * COMMS] proctype session_end() {
#define me _pid
#define my_generation generation[worker_of(me)]
end:
  do
  :: d_step {
      inbox[me] ? [hello, _, _, _, _];
      inbox[me] ? hello, heard, _, _, _;
      if
      :: heard > my_generation -> fence(worker_of(me), heard + (FLAW == ADOPT_ONE_HIGHER))
      :: else
      fi;
      if
      :: heard == my_generation -> session[me] = SYNCHRONISED
      :: else
      fi
    }
  :: d_step {
      failures_left != 0 && (me == 0 || me % 2);
      failures_left--;
      fence(worker_of(me), my_generation + 1)
    }
  od
}

#define may_send (C.sent < messages(c) && !C.paused && session[2 * c] == UP)

inline on_report() {
  inbox[2 * c] ? report, heard, slots, cells, counts;
  if
  :: C.paused && heard == generation[c] ->
    C.has_report = 1;
    C.report_waiting = slots;
    C.report_cells = cells;
    C.report_uses = counts
  :: else
  fi
}

inline resume_sender(striped) {
  if
  :: inbox[2 * c] ? [report, _, _, _, _] && session[2 * c] == UP -> on_report()
  :: else -> session[2 * c] = UP
  fi;
  if
  :: C.has_report -> replay(striped)
  :: else
  fi
}

/* A pong can come once the peer has had our hello. It is allowed earlier, which only adds cases. */
#define may_resume_sender \
  (session[2 * c] == SYNCHRONISED || (session[2 * c] == UP && inbox[2 * c] ? [report, _, _, _, _]))

active [COMMS] proctype both_ends() {
  byte c = _pid - 2 * COMMS;
end:
  do
  :: d_step { C.mailbox[C.grants_read % ENTRIES] == C.grants_read + 1; take_grant() }
  :: d_step { may_send && C.sent < C.grants_read; send_granted(0) }
  :: d_step { may_resume_sender; resume_sender(0) }
  :: d_step { session[2 * c] != UP && inbox[2 * c] ? [report, _, _, _, _]; on_report() }
#if STRIPES
  :: d_step { may_send && C.sent < C.grants_read; send_granted(1) }
  :: d_step { may_resume_sender; resume_sender(1) }
#endif
#if CELLS
  :: d_step { /* the first grant numbers the tag */
      may_send && C.sent >= C.grants_read && C.grants_read != 0 && free_cells;
      send_eager()
    }
#endif

  :: d_step {
      C.posted < messages(c) && !C.slot[first_free].waiting &&
        (C.posted < ENTRIES || !M(C.posted - ENTRIES).undelivered);
      try_receive()
    }
  :: d_step { session[2 * c + 1] == SYNCHRONISED; session[2 * c + 1] = UP; resume_receiver() }
  :: d_step {
      inbox[2 * c + 1] ? [settled, _, _, _, _];
      inbox[2 * c + 1] ? settled, heard, slots, cells, counts;
      for (i : 0 .. 1) {
        if
        :: heard == generation[c + 1] ->
          if
          :: has(slots, i) -> apply_stripe(i, BOTH_HALVES)
          :: else
          fi;
          if
          :: has(cells, i) -> take_eager(i, nibble(counts, i))
          :: else
          fi
        :: else
        fi
      }
      skip
    }
  od
}

/* The fabric. */

#define halves(write) (write == WHOLE -> BOTH_HALVES : write)

inline land(write) {
  M(m).flying = M(m).flying ^ write;
  M(m).confirmed = M(m).confirmed | M(m).held & write;
  M(m).announced = M(m).announced | write & DATA;
  if
  :: write == GRANT ->
    require(m < C.grants_read + ENTRIES && C.mailbox[m % ENTRIES] <= m + 1, wrong_bytes);
    C.mailbox[m % ENTRIES] = m + 1
  :: write == EAGER ->
    require(!has(C.cells_unclaimed, M(m).position), wrong_bytes);
    C.cell[M(m).position].content = m + 1
  :: else ->
    require(M(m).receive_pending != 0, write_after_release);
    M(m).filled = M(m).filled | halves(write) & BOTH_HALVES
  fi
}

inline write_arrived(write) {
  M(m).announced = M(m).announced ^ write;
  if
  :: write == EAGER -> take_eager(M(m).position, m)
  :: else -> apply_stripe(M(m).position, halves(write) & BOTH_HALVES)
  fi
}

inline completed(write) {
  M(m).held = M(m).held ^ write;
  M(m).confirmed = M(m).confirmed ^ write;
  if
  :: write == GRANT ->
    M(m).undelivered = 0;
    receive_event(m)
  :: else ->
    M(m).mode = (write == EAGER -> DELIVERED : GRANTED);
    send_event(m)
  fi
}

#define LIFE_OF(write) \
  :: d_step { M(m).flying & write; land(write) } \
  :: d_step { M(m).announced & write; write_arrived(write) } \
  :: d_step { M(m).confirmed & write; completed(write) }

active [MESSAGES + (COMMS - 1) * LATER_MESSAGES] proctype writes() {
  byte c = _pid - 3 * COMMS >= MESSAGES;
  byte m = _pid - 3 * COMMS - c * MESSAGES;
end:
  do
  LIFE_OF(GRANT)
  LIFE_OF(WHOLE)
#if STRIPES
  LIFE_OF(FIRST_HALF)
  LIFE_OF(SECOND_HALF)
#endif
#if CELLS
  LIFE_OF(EAGER)
#endif
  :: d_step { is_cut_off(c, m, DATA); fence(c, generation[c] + 1) }
  :: d_step { is_cut_off(c, m, GRANT); fence(c + 1, generation[c + 1] + 1) }
#if FLAW == NO_FENCE_AT_RECEIVER
  :: d_step {
      M(m).unfenced_writes;
      M(m).unfenced_writes = 0;
      require(M(m).receive_pending != 0, write_after_release)
    }
#endif
  od
}

/* Failures may stop at any point, so that a later one cannot hide a deadlock by curing it. */
active proctype outcome() {
  do
  :: d_step { failures_left != 0; failures_left = 0 }
  :: timeout -> break
  od;
  skip;
  d_step {
    for (e : 0 .. 2 * COMMS - 1) {
      require(session[e] == UP && len(inbox[e]) == 0 && generation[worker_of(e)] == generation[0] &&
        !comm[e / 2].paused, deadlock);
      require(comm[e / 2].sent == messages(e / 2) && comm[e / 2].posted == messages(e / 2), deadlock);
      for (i : 0 .. BUFFERS - 1) { require(!E(i).send_pending && !E(i).receive_pending, deadlock) }
    }
    skip
  }
}
