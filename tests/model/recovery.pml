/*
 * Failover under the RDMA protocol (docs/protocol.md). check.sh sets the sizes.
 *
 * Workers form a chain. Comm c, with a session of its own, goes from worker c to worker c + 1, so
 * an inner worker both receives and sends. Message m is meant for buffer m, and m is also its
 * grant's sequence number.
 *
 * The fabric keeps no order. Landing, the target's completion and the initiator's completion are
 * separate steps. Closing an endpoint loses its unread completions and stops writes addressed to
 * it, but what it has sent may still land. On a broken path a write may succeed, stay silent, or
 * fail, whether it has landed, will land or is lost.
 *
 * Assumed: control messages arrive once and in order, and on a whole path a write ends before any
 * time-out, with an error if its target has closed. A path that is too slow counts as broken.
 */

#ifndef COMMS
#define COMMS 1
#endif
#ifndef WORKERS
#define WORKERS (COMMS + 1) /* COMMS makes a ring */
#endif
#ifndef RAILS
#define RAILS 1 /* at most 2 */
#endif
#ifndef MESSAGES
#define MESSAGES 1 /* on each comm; at most 3 */
#endif
#ifndef STRIPES
#define STRIPES 1 /* in a granted message; at most 2 */
#endif
#ifndef SLOTS
#define SLOTS 1 /* at most 2 */
#endif
#ifndef EAGER
#define EAGER 0 /* 1: there is one cell. It can park a slot, so there must be two. */
#endif
#ifndef FAILURES
#define FAILURES 1 /* at most 3 */
#endif
#ifndef FAULTY
#define FAULTY (-1) /* the one worker at which failures begin; -1 for any */
#endif
#ifndef IDLE
#define IDLE 0 /* so many comms, from the first, carry nothing */
#endif

/* Each of these removes one part of the protocol, to show that the search would notice. */
#define NO_FENCE 1
#define NO_DRAIN 2
#define NO_EPOCH_CHECK 3
#define NO_WAIT_BEFORE_REPAIR 4
#define NO_SEQUENCE_CHECK 5
#define NO_SERIAL_CHECK 6
#define NO_CONFIRMED_DOUBTS 7
#define NO_REPAIR_WHEN_APART 8
#define DOUBTED_TWICE 9
#define UP_WHILE_FENCING 10
#define REGRANT_UNCONFIRMED 11
#define REGRANT_UNREAD 12
#define NO_TIME_OUT 13
#ifndef FLAW
#define FLAW 0
#endif

/* Always 0. They only put a name into the text of a failed assertion. */
hidden byte write_after_release, read_after_release, wrong_bytes, counted_twice, grant_overwritten,
  needless_close, deadlock, inbox_too_short;
#define require(condition, violation) assert(violation || (condition))

#define has(set, member) ((set) >> (member) & 1)

/* A write, as its initiator sees it. */
#define NONE 0      /* not begun, or forgotten */
#define DUE 1       /* waits for a rail that is up */
#define POSTED 2
#define CONFIRMED 3 /* remembered, since the target may yet lose its completion */
#define IN_DOUBT 4  /* failed, or was discarded */
#define ASKED 5     /* named in Doubts; waits for the Verdict */

typedef Write {
  unsigned state : 3;
  unsigned rail : 1;
  unsigned held : 1;      /* the initiator's NIC may read the source */
  unsigned flying : 1;    /* on its way to an open endpoint */
  unsigned acked : 1;     /* its completion awaits the initiator */
  unsigned announced : 1; /* its completion awaits the target */
  unsigned stray : 1      /* a copy that nothing stops; only a flaw makes one */
}

typedef Message {
  unsigned send_pending : 2;
  unsigned serial : 2; /* which use of the cell it is, or 0 if it is not eager */
  unsigned placed : 2; /* the stripes that are in its buffer */
  unsigned received : 1;
  unsigned slot : 1;      /* its grant's */
  unsigned cell_freed : 2 /* in its grant: how many uses of the cell are over */
}

typedef Slot {
  unsigned mailbox : 2; /* at the sender: a sequence number plus 1 */
  unsigned sequence : 2;
  unsigned unfilled : 1;
  unsigned seen : 2;
  unsigned unconfirmed : 1; /* its grant's write */
  unsigned parked : 1       /* until the cell's next use */
}

/* A message has a write for each stripe, of which an eager one uses the first, then its grant's. */
#define PARTS (STRIPES + 1)
#define WRITES (MESSAGES * PARTS)
#define ALL_STRIPES ((1 << STRIPES) - 1)
#define message_of(w) ((w) / PARTS)
#define stripe_of(w) ((w) % PARTS)
#define is_grant(w) (stripe_of(w) == STRIPES)

typedef Comm {
  Write write[WRITES];
  Message message[MESSAGES];
  Slot slot[SLOTS];

  /* The sender. */
  unsigned sent : 2;
  unsigned grants_read : 2;
  unsigned cell_taken : 2;
  unsigned cell_known_freed : 2;

  /* The receiver. */
  unsigned posted : 2;
  unsigned cell_arrived : 2;
  unsigned cell_freed : 2;
  unsigned cell_index : 2;
  unsigned cell_content : 2 /* a message plus 1 */
}

/* control::RailHealth's phases. Pings are left out, so APART includes probing. */
#define UP 0
#define LEAVING 1
#define ASKING 2
#define DRAINING 3
#define APART 4

typedef Link {
  unsigned phase : 3;
  unsigned peer_epoch : 2;
  unsigned peer_closed : 1;
  unsigned held : 3 /* how many of this end's writes */
}

typedef Rail {
  unsigned fencing : 1;
  unsigned epoch : 2;
  unsigned failures : 2 /* of its own, or of a path that ends here */
}

/* Session ends: 2c sends on comm c, and 2c + 1 receives. */
#define ENDS (2 * COMMS)
#define worker_of(end) (((end) + 1) / 2 % WORKERS)
#define initiator(c, w) (2 * (c) + is_grant(w))

Comm comm[COMMS];
Link links[ENDS * RAILS];
Rail rails[WORKERS * RAILS];
byte broken_paths;
byte failures_left = FAILURES;
hidden byte frozen; /* nothing more fails or heals, and broken paths are silent */

#define link(end, r) links[(end) * RAILS + (r)]
#define rail_of(end, r) rails[worker_of(end) * RAILS + (r)]
#define path(end, r) ((end) / 2 * RAILS + (r))
#define is_broken(end, r) has(broken_paths, path(end, r))
#define path_moves(end, r) (!frozen || !is_broken(end, r))
#define target_closed(end, r) \
  (link(end, r).phase == DRAINING || link(end, r).peer_epoch != rail_of((end) ^ 1, r).epoch)

/*
 * fence, closed and opened carry a rail and an epoch. doubts carries two sets of writes, the
 * unconfirmed and the confirmed, and verdict the seen and the lacking. A write's number stands for
 * its slot, sequence, stripe and serial, none of which changes.
 */
mtype = { fence, closed, opened, doubts, verdict };
#define INBOX (4 * FAILURES + 1)
chan inbox[ENDS] = [INBOX] of { mtype, byte, byte };

hidden byte e, i, at, kind, first, second, seen, lacking;

#define C comm[c]
#define M(m) comm[c].message[m]
#define W(w) comm[c].write[w]
#define S(s) comm[c].slot[s]

/* An "if" with no other branch. */
#define when(condition) if :: else :: (condition) ->
#define done fi

inline tell(end, what, one, two) {
  require(len(inbox[(end) ^ 1]) < INBOX, inbox_too_short);
  inbox[(end) ^ 1] ! what, one, two
}

/* A dead field is cleared, so that equal states look equal. */
inline tidy(it) {
  when(it.state != CONFIRMED && it.state != IN_DOUBT && !it.held && !it.flying &&
       !it.announced)
    it.rail = 0
  done
}

/* The sender. */

inline send_event(m) {
  require(M(m).send_pending != 0, counted_twice);
  M(m).send_pending--;
  require(M(m).send_pending != 0 || !(W((m) * PARTS).held || W((m) * PARTS + STRIPES - 1).held),
          read_after_release)
}

inline send_granted() {
  for (i : 0 .. STRIPES - 1) { W(C.sent * PARTS + i).state = DUE }
  M(C.sent).send_pending = STRIPES;
  C.sent++
}

/* It is done when its write has completed and its grant has been read. */
inline send_eager() {
  C.cell_taken++;
  M(C.sent).serial = C.cell_taken;
  M(C.sent).send_pending = 2;
  W(C.sent * PARTS).state = DUE;
  C.sent++
}

#define has_new_grant \
  (C.grants_read < C.posted && S(M(C.grants_read).slot).mailbox == C.grants_read + 1)

inline take_grant() {
  C.cell_known_freed = M(C.grants_read).cell_freed;
  when(C.grants_read < C.sent) send_event(C.grants_read) done;
  C.grants_read++
}

inline on_verdict() {
  for (i : 0 .. WRITES - 1) {
    when(has(first, i)) W(i).state = NONE; send_event(message_of(i)) done;
    when(has(second, i)) W(i).state = DUE done;
    tidy(W(i))
  }
  skip
}

/* The receiver. */

inline finish(which) {
  require(M(S(which).sequence).placed == ALL_STRIPES, wrong_bytes);
  M(S(which).sequence).received = 1;
  S(which).unfilled = 0;
  S(which).seen = 0
}

/* CQ data names only the slot and the stripe. */
inline count_stripe(which, stripe) {
  require(S(which).unfilled && !has(S(which).seen, stripe), counted_twice);
  S(which).seen = S(which).seen | 1 << stripe;
  when(S(which).seen == ALL_STRIPES) finish(which) done
}

/* Copies the cell out if the buffer for its message is waiting. */
inline claim_cell() {
  when(C.cell_arrived != C.cell_freed && C.cell_index < C.posted)
    at = M(C.cell_index).slot;
    require(S(at).unfilled && S(at).sequence == C.cell_index, counted_twice);
    require(C.cell_content == C.cell_index + 1, wrong_bytes);
    M(C.cell_index).placed = ALL_STRIPES;
    C.cell_freed++;
    S(at).parked = (FLAW != REGRANT_UNREAD);
    finish(at)
  done
}

inline count_write(w) {
  if
  :: EAGER && M(message_of(w)).serial != 0 ->
    require(C.cell_arrived == C.cell_freed, counted_twice);
    C.cell_arrived++;
    C.cell_index = message_of(w);
    S(0).parked = 0;
    S(SLOTS - 1).parked = 0;
    claim_cell()
  :: else -> count_stripe(M(message_of(w)).slot, stripe_of(w))
  fi
}

#define is_free(s) \
  (!S(s).unfilled && !S(s).parked && (!S(s).unconfirmed || FLAW == REGRANT_UNCONFIRMED))

/* The sender learns a grant's slot from the grant before. Here it simply knows. */
inline receive() {
  at = (is_free(0) -> 0 : SLOTS - 1);
  i = C.posted;
  C.posted++;
  S(at).sequence = i;
  S(at).unfilled = 1;
  S(at).unconfirmed = 1;
  M(i).slot = at;
  claim_cell();
  M(i).cell_freed = C.cell_freed;
  W(i * PARTS + STRIPES).state = DUE
}

#define slot_of(w) S(M(message_of(w)).slot)
#define lacks_stripe(w) \
  ((slot_of(w).sequence == message_of(w) || FLAW == NO_SEQUENCE_CHECK) && slot_of(w).unfilled && \
   !has(slot_of(w).seen, stripe_of(w)))
#define lacks_eager(w) \
  (FLAW == NO_SERIAL_CHECK -> C.cell_arrived == C.cell_freed \
                            : C.cell_arrived == M(message_of(w)).serial - 1)
#define lacks(w) (M(message_of(w)).serial != 0 -> lacks_eager(w) : lacks_stripe(w))

inline on_doubts() {
  seen = 0;
  lacking = 0;
  for (i : 0 .. WRITES - 1) {
    if
    :: has(first, i) && lacks(i) -> lacking = lacking | 1 << i
    :: has(first, i) && !lacks(i) -> seen = seen | 1 << i
    :: has(second, i) && lacks(i) -> count_write(i)
    :: else
    fi
  }
  when(first != 0) tell(2 * c + 1, verdict, seen, lacking) done
}

/* Links and rails. */

inline ask(end, r) {
  link(end, r).phase = ASKING;
  tell(end, fence, r, link(end, r).peer_epoch)
}

inline suspect(end, r) {
  when(link(end, r).phase == UP || link(end, r).phase == LEAVING) ask(end, r) done
}

#define is_probing(end, r) \
  (link(end, r).phase == APART && !link(end, r).peer_closed && \
   (!rail_of(end, r).fencing || FLAW == UP_WHILE_FENCING))

inline begin_fence(worker, r) {
  for (e : 0 .. ENDS - 1) {
    when(worker_of(e) == worker && (link(e, r).phase == UP || is_probing(e, r)))
      link(e, r).phase = LEAVING
    done
  }
  rails[(worker) * RAILS + r].fencing = 1
}

/* It asks in return, so that both ends of the path close. */
inline on_fence(end, r, named) {
  when(named == rail_of(end, r).epoch || FLAW == NO_EPOCH_CHECK)
    begin_fence(worker_of(end), r);
    suspect(end, r)
  done
}

inline on_closed(end, r, named) {
  link(end, r).peer_epoch = named + 1;
  link(end, r).peer_closed = 1;
  when(FLAW != NO_REPAIR_WHEN_APART || link(end, r).phase != APART)
    link(end, r).phase = DRAINING
  done
}

inline repair(end, r) {
  first = 0;
  second = 0;
  for (i : 0 .. WRITES - 1) {
    when(initiator(c, i) == end && W(i).rail == r)
      if
      :: W(i).state == IN_DOUBT ->
        if
        :: is_grant(i) -> W(i).state = DUE
        :: else ->
          first = first | 1 << i;
          W(i).state = (FLAW == DOUBTED_TWICE -> IN_DOUBT : ASKED)
        fi
      :: W(i).state == CONFIRMED ->
        second = second | (FLAW != NO_CONFIRMED_DOUBTS) << i;
        W(i).state = NONE
      :: else
      fi;
      tidy(W(i))
    done
  }
  when(first != 0 || second != 0) tell(end, doubts, first, second) done;
  link(end, r).phase = APART
}

#define E(w) comm[e / 2].write[w]
inline close_link(r) {
  for (i : 0 .. WRITES - 1) {
    if
    :: E(i).rail == r && initiator(e / 2, i) == e && E(i).held ->
      E(i).held = 0;
      E(i).acked = 0;
      E(i).state = IN_DOUBT
    :: E(i).rail == r && initiator(e / 2, i) != e ->
      when(FLAW == NO_FENCE && E(i).flying && !is_grant(i)) E(i).stray = 1 done;
      E(i).flying = 0;
      E(i).announced = 0;
      tidy(E(i))
    :: else
    fi
  }
  tell(e, closed, r, rail_of(e, r).epoch);
  when(link(e, r).held != 0) suspect(e, r) done;
  when(link(e, r).phase == LEAVING) link(e, r).phase = APART done;
  link(e, r).held = 0;
  tell(e, opened, r, 0)
}

/* Each end of each session reads its control messages. */
active [ENDS] proctype session_end() {
  byte c = _pid / 2;
end:
  do
  :: d_step {
      inbox[_pid] ? kind, first, second;
      if
      :: kind == fence -> on_fence(_pid, first, second)
      :: kind == closed -> on_closed(_pid, first, second)
      :: kind == doubts -> on_doubts()
      :: kind == verdict -> on_verdict()
      fi;
      /* A rail reopens at once, and that is heard at once. To be late would only delay a pong. */
      when((inbox[_pid] ? [opened, _, _]))
        inbox[_pid] ? opened, first, _;
        link(_pid, first).peer_closed = 0
      done
    }
  od
}

active [ENDS * RAILS] proctype link_end() {
  byte me = (_pid - ENDS) / RAILS;
  byte r = (_pid - ENDS) % RAILS;
  byte c = me / 2;
#define L link(me, r)
end:
  do
  :: d_step { L.phase == UP && is_broken(me, r); ask(me, r) } /* silence */
  :: d_step { L.phase == DRAINING && (L.held == 0 || FLAW == NO_WAIT_BEFORE_REPAIR); repair(me, r) }
  :: d_step { /* its writes to a closed epoch do not end */
      L.phase == DRAINING && L.held != 0 && is_broken(me, r) && !rail_of(me, r).fencing &&
        FLAW != NO_TIME_OUT;
      begin_fence(worker_of(me), r)
    }
  :: d_step { /* a pong, allowed before the peer could have sent it; it shows a path to be whole */
      is_probing(me, r) && path_moves(me, r);
      broken_paths = broken_paths & ~(1 << path(me, r));
      L.phase = UP
    }
  od
}

/* The drain gives up only on writes whose path is broken. */
#define drains(end) \
  ((end) < ENDS && link(end, r).phase == LEAVING && link(end, r).held != 0 && !is_broken(end, r))
#define sending_end (2 * me)
#define receiving_end ((2 * me + 2 * WORKERS - 1) % (2 * WORKERS))

active [WORKERS * RAILS] proctype worker_rail() {
  byte me = (_pid - ENDS - ENDS * RAILS) / RAILS;
  byte r = (_pid - ENDS) % RAILS;
#define R rails[me * RAILS + r]
end:
  do
  :: d_step {
      R.fencing && (!drains(sending_end) && !drains(receiving_end) || FLAW == NO_DRAIN);
      /* Locality: a rail closes at most once for each failure that it is a party to. */
      require(R.epoch < R.failures, needless_close);
      for (e : 0 .. ENDS - 1) { when(worker_of(e) == me) close_link(r) done }
      R.epoch++;
      R.fencing = 0
    }

  /* Failures: of a loopback read, of the path to the next worker, and of the whole NIC. */
#define may_fail (!frozen && failures_left != 0 && (FAULTY < 0 || me == FAULTY))
  :: d_step { may_fail && !R.fencing; failures_left--; R.failures++; begin_fence(me, r) }
  :: d_step {
      may_fail && sending_end < ENDS && !is_broken(sending_end, r);
      failures_left--;
      R.failures++;
      rail_of(sending_end + 1, r).failures++;
      broken_paths = broken_paths | 1 << path(sending_end, r)
    }
  :: d_step {
      may_fail && sending_end < ENDS && receiving_end < ENDS;
      failures_left--;
      R.failures++;
      rail_of(sending_end + 1, r).failures++;
      rail_of(receiving_end - 1, r).failures++;
      broken_paths = broken_paths | 1 << path(sending_end, r) | 1 << path(receiving_end, r)
    }
  od
}

#define FIRST_COMM (ENDS + ENDS * RAILS + WORKERS * RAILS)
active [COMMS] proctype both_ends() {
  byte c = _pid - FIRST_COMM;
end:
  do
  :: d_step { c >= IDLE && C.posted < MESSAGES && (is_free(0) || is_free(SLOTS - 1)); receive() }
#if EAGER
  :: d_step { has_new_grant; take_grant() }
  :: d_step { C.sent < C.grants_read; send_granted() }
  :: d_step {
      C.sent < MESSAGES && C.sent >= C.grants_read && C.cell_taken == C.cell_known_freed;
      send_eager()
    }
#endif
  od
}

/* The life of one write. */

inline post(r) {
  W(w).state = POSTED;
  W(w).rail = r;
  W(w).held = 1;
  W(w).flying = !target_closed(from, r);
  link(from, r).held++
}

inline place() {
  if
  :: is_grant(w) ->
    require(slot_of(w).mailbox == m + 1 || slot_of(w).mailbox <= m &&
            slot_of(w).mailbox <= C.grants_read, grant_overwritten);
    slot_of(w).mailbox = m + 1;
    do /* With no eager messages, a send that starts later is like a write that is posted later. */
    :: !EAGER && has_new_grant -> take_grant(); send_granted()
    :: else -> break
    od;
    skip
  :: !is_grant(w) && M(m).serial != 0 ->
    require(C.cell_arrived == C.cell_freed, wrong_bytes);
    C.cell_content = m + 1
  :: else ->
    require(!M(m).received, write_after_release);
    M(m).placed = M(m).placed | 1 << stripe_of(w)
  fi
}

inline end_write() {
  W(w).held = 0;
  W(w).acked = 0;
  link(from, W(w).rail).held--
}

inline confirm() {
  if
  :: is_grant(w) ->
    W(w).state = NONE;
    when(slot_of(w).sequence == m) slot_of(w).unconfirmed = 0 done
  :: else ->
    W(w).state = CONFIRMED;
    send_event(m)
  fi
}

active [COMMS * WRITES] proctype one_write() {
  byte c = (_pid - FIRST_COMM - COMMS) / WRITES;
  byte w = (_pid - FIRST_COMM - COMMS) % WRITES;
  byte m = message_of(w);
  byte from = initiator(c, w);
end:
  do
  :: d_step { W(w).state == DUE && link(from, 0).phase == UP; post(0) }
#if RAILS > 1
  :: d_step { W(w).state == DUE && link(from, 1).phase == UP; post(1) }
#endif
  :: d_step {
      W(w).flying && path_moves(from, W(w).rail);
      W(w).flying = 0;
      W(w).acked = W(w).held;
      W(w).announced = !is_grant(w);
      place()
    }
  :: d_step { W(w).announced; W(w).announced = 0; count_write(w); tidy(W(w)) }
  :: d_step { W(w).acked && path_moves(from, W(w).rail); end_write(); confirm(); tidy(W(w)) }
  :: d_step {
      W(w).held && path_moves(from, W(w).rail) &&
        (is_broken(from, W(w).rail) || target_closed(from, W(w).rail));
      end_write();
      W(w).state = IN_DOUBT;
      at = W(w).rail;
      suspect(from, at)
    }
#if FLAW == NO_FENCE
  :: d_step { W(w).stray; W(w).stray = 0; place() }
#endif
  od
}

/* Nothing can move. Each link has settled, and each comm that has a whole path is finished. */
inline require_finished() {
  for (c : 0 .. COMMS - 1) {
    for (i : 0 .. RAILS - 1) {
      at = (is_broken(2 * c, i) -> APART : UP);
      require(link(2 * c, i).phase == at && link(2 * c + 1, i).phase == at, deadlock);
      when(at == UP && c >= IDLE)
        require(!S(0).unconfirmed && !S(SLOTS - 1).unconfirmed, deadlock);
        for (e : 0 .. MESSAGES - 1) { require(M(e).received && !M(e).send_pending, deadlock) }
        skip
      done
    }
    skip
  }
  c = 0
}

/* Each state is judged with the fabric frozen, so that no later event hides a deadlock. */
active proctype outcome() {
  byte c;
end:
  do
  :: d_step {
      frozen = 1;
      i = 0;
      do
      :: i < _pid && !enabled(i) -> i++
      :: else -> break
      od;
      frozen = 0;
      when(i == _pid) require_finished() done
    }
  od
}
