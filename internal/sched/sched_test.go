package sched

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/broker"
)

// A script drives a Scheduler with lines of "INPUTS => EFFECTS", each one Step.
//
// A message is a key and a digit, such as a1. The key "_" is the partition's
// own order, and "u" is no order. A job is its messages joined by "+".
type script struct {
	t       *testing.T
	s       *Scheduler
	now     Time
	claim   ClaimID
	names   []string
	jobs    map[string]*Job
	letters map[string]*DeadLetter
	credit  map[ClaimID]broker.Credit
}

func defaults() Config {
	return Config{Concurrency: 4, BatchSize: 1, BatchBytes: 1 << 20, BatchPerKey: 1, Attempts: 3, Backoff: time.Second, MaxBackoff: time.Minute, Timeout: time.Minute, MaxWait: time.Minute, MaxMessages: 1000, MaxBytes: 1 << 20}
}

func newScript(t *testing.T, cfg Config) *script {
	return &script{t: t, s: New(cfg), jobs: map[string]*Job{}, letters: map[string]*DeadLetter{}, credit: map[ClaimID]broker.Credit{}}
}

func play(t *testing.T, cfg Config, lines string) *script {
	t.Helper()
	sc := newScript(t, cfg)
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		inputs, want, _ := strings.Cut(line, "=>")
		if got := sc.step(inputs); got != strings.TrimSpace(want) {
			t.Fatalf("after %q\n got: %s\nwant: %s", strings.TrimSpace(inputs), got, strings.TrimSpace(want))
		}
	}
	return sc
}

var scriptOutcomes = map[string]Outcome{
	"done": Done, "fail": Failed, "permanent": Permanent, "postpone": Postponed, "unstarted": Unstarted, "early": NotYet, "crash": Crashed,
}

func (sc *script) step(inputs string) string {
	var in Inputs
	for input := range strings.SplitSeq(inputs, ",") {
		words := strings.Fields(input)
		sc.read(&in, words[0], words[1:])
	}
	var fx Effects
	sc.s.Step(sc.now, &in, &fx)
	return sc.describe(&fx)
}

func (sc *script) read(in *Inputs, verb string, args []string) {
	later := func(i int) Time {
		d, err := time.ParseDuration(args[i])
		if err != nil {
			sc.t.Fatal(err)
		}
		return sc.now + d
	}
	event := func(kind EventKind, until Time) {
		in.Events = append(in.Events, Event{Kind: kind, Claim: sc.claim, Until: until})
	}
	switch verb {
	case "open": // open PARTITION [CONFIRMED FOR]
		partition, _ := strconv.Atoi(args[0])
		sc.claim = ClaimID(len(sc.credit) + 1)
		sc.credit[sc.claim] = broker.Credit{}
		in.Events = append(in.Events, Event{Kind: Open, Claim: sc.claim, Info: broker.ClaimInfo{Partition: int32(partition)}})
		if len(args) > 1 {
			event(Confirm, later(1))
		} else {
			event(Confirm, Never)
		}
	case "claim":
		id, _ := strconv.Atoi(args[0])
		sc.claim = ClaimID(id)
	case "deliver":
		in.Events = append(in.Events, sc.delivery(args))
	case "confirm":
		event(Confirm, later(0))
	case "revoke":
		event(Revoke, later(0))
	case "stop":
		event(Stop, later(0))
	case "lose":
		event(Lose, 0)
	case "skip":
		in.Events = append(in.Events, Event{Kind: Skip, Serial: int64(slices.Index(sc.names, args[0])) + 1})
	case "guard":
		steering := &Steering{Concurrency: sc.s.cfg.Concurrency, Topics: []TopicSteering{{Guard: GuardAlone, Part: 1}}}
		in.Events = append(in.Events, Event{Kind: Steer, Steering: steering})
	case "wait":
		sc.now = later(0)
	case "stored", "refused":
		letter := sc.letters[args[0]]
		if verb == "refused" {
			letter.StoreErr = errors.New(verb)
		}
		in.DeadLetters = append(in.DeadLetters, letter)
	case "each": // each JOB OUTCOME...
		job := sc.jobs[args[0]]
		job.Itemized = true
		for i := range job.Items {
			job.Items[i].Result.Outcome = scriptOutcomes[args[1+i]]
		}
		in.Jobs = append(in.Jobs, job)
	default: // OUTCOME JOB [DELAY]
		job := sc.jobs[args[0]]
		job.Result.Outcome = scriptOutcomes[verb]
		if len(args) > 1 {
			job.Result.Delay = later(1) - sc.now
		}
		in.Jobs = append(in.Jobs, job)
	}
}

func (sc *script) delivery(names []string) Event {
	ev := Event{Kind: Deliver, Claim: sc.claim}
	for _, name := range names {
		a := Arrival{Lane: LaneID(name[0])}
		switch name[0] {
		case '_':
			a.Lane = PartitionLane
		case 'u':
			a.Lane = Unordered
		}
		name, invalid := strings.CutSuffix(name, "?")
		if invalid {
			a.Invalid = &Invalid{Err: errors.New("invalid")}
		}
		a.Message, a.Receipt, a.Size = &broker.Message{ID: name}, int64(len(sc.names)), 400
		ev.Arrivals = append(ev.Arrivals, a)
		sc.names = append(sc.names, name)
	}
	return ev
}

func (sc *script) describe(fx *Effects) string {
	var out []string
	for _, u := range fx.Updates {
		sc.credit[u.Claim] = u.Credit
		for _, receipt := range u.Settled {
			out = append(out, "settle "+sc.names[receipt])
		}
	}
	for _, l := range fx.DeadLetters {
		sc.letters[l.Message.ID] = l
		out = append(out, fmt.Sprintf("store %s %s %d", l.Message.ID, l.Reason, l.Attempts))
	}
	for _, job := range fx.Start {
		var names []string
		for _, item := range job.Items {
			names = append(names, item.Message.ID)
		}
		name := strings.Join(names, "+")
		sc.jobs[name] = job
		if n := job.Items[0].Attempt; n > 1 {
			name += fmt.Sprintf(" #%d", n)
		}
		out = append(out, "start "+name)
	}
	for _, id := range fx.Cancel {
		out = append(out, fmt.Sprint("cancel ", id))
	}
	for _, id := range fx.Ended {
		out = append(out, fmt.Sprint("end ", id))
	}
	return strings.Join(out, ", ")
}

func TestScripts(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Config)
		script string
	}{
		"keys run in parallel, each in order": {nil, `
			open 0, deliver a1 a2 b1 u1 u2 => start a1, start b1, start u1, start u2
			done b1 => settle b1
			done a1 => settle a1, start a2`},
		"the oldest ready message goes first": {func(c *Config) { c.Concurrency = 1 }, `
			open 0, deliver a1 a2 b1 => start a1
			done a1 => settle a1, start a2
			done a2 => settle a2, start b1`},
		"claims take turns": {func(c *Config) { c.Concurrency = 1 }, `
			open 0, deliver a1 b1 c1, open 1, deliver x1 => start a1
			done a1 => settle a1, start x1`},
		"a retry holds its key and no worker": {func(c *Config) { c.Concurrency = 1 }, `
			open 0, deliver a1 a2 b1 => start a1
			fail a1 => start b1
			done b1 => settle b1
			wait 740ms =>
			wait 260ms => start a1 #2
			fail a1 =>
			wait 1490ms =>
			wait 510ms => start a1 #3
			fail a1 => store a1 exhausted 3
			stored a1 => settle a1, start a2`},
		"a dead letter is settled only once it is stored": {nil, `
			open 0, deliver a1 a2 u1? => store u1 invalid 0, start a1
			permanent a1 => store a1 permanent 1
			refused a1 =>
			wait 1s => store a1 permanent 1
			stored a1 => settle a1, start a2`},
		"postponing costs no attempt": {nil, `
			open 0, deliver a1 => start a1
			postpone a1 1h =>
			wait 59m =>
			wait 1m => start a1`},
		"a message that was withheld during an outage runs again after it": {func(c *Config) { c.Attempts = 1 }, `
			open 0, deliver a1 => start a1
			postpone a1 1s =>
			wait 1s => start a1
			fail a1 => store a1 exhausted 1
			guard, stored a1, deliver b1 => settle a1, start b1
			fail b1 =>
			wait 1s, deliver c1 => start c1
			done c1 => settle c1, start b1`},
		"nothing starts on an unconfirmed claim": {nil, `
			open 0 5s, deliver a1 a2 b1 => start a1, start b1
			wait 5s, done a1, unstarted b1 => settle a1
			confirm 5s => start a2, start b1`},
		"the rate limit spaces starts": {func(c *Config) { c.Rate = 10 }, `
			open 0, deliver a1 b1 c1 => start a1
			wait 99ms =>
			wait 1ms => start b1
			wait 1h => start c1`},
		"a revoke finishes what runs and starts nothing": {nil, `
			open 0, deliver a1 a2 b1 => start a1, start b1
			revoke 10s, deliver c1 =>
			done a1 => settle a1
			permanent b1 => store b1 permanent 1
			stored b1 => settle b1, end 1`},
		"an attempt that a drain cuts short is not counted": {func(c *Config) { c.Attempts = 1 }, `
			open 0, deliver a1 b1 => start a1, start b1
			revoke 10s =>
			wait 10s => cancel 1
			fail a1, done b1 => settle b1, end 1`},
		"a deaf handler keeps its key past the end of its claim": {nil, `
			open 0, deliver a1 => start a1
			revoke 1s, wait 1s => cancel 1
			wait 1s => end 1
			open 0, deliver a1 b1 => start b1
			done a1 => start a1`},
		"the result for a lost claim is dropped": {nil, `
			open 0, deliver a1 b1 => start a1, start b1
			fail b1 =>
			lose, done a1 => end 1
			wait 1m =>`},
		"a stop also ends claims that open later": {nil, `
			open 0, stop 1s => end 1
			open 1, deliver a1 => end 2`},
		"a batch has one message of a key": {func(c *Config) { c.BatchSize = 3 }, `
			open 0, deliver a1 a2 b1 c1 d1 => start a1+b1+c1, start d1
			each a1+b1+c1 done fail permanent => settle a1, store c1 permanent 1, start a2
			wait 1s => start b1 #2`},
		"a batch that fails whole is halved, and only the lone message is charged": {func(c *Config) { c.BatchSize = 4 }, `
			open 0, deliver a1 b1 c1 d1 => start a1+b1+c1+d1
			permanent a1+b1+c1+d1 => start a1+b1, start c1+d1
			done a1+b1, fail c1+d1 => settle a1, settle b1, start c1, start d1
			done c1, fail d1 => settle c1
			wait 1s => start d1 #2`},
		"a failure in a run repeats the rest": {func(c *Config) { c.BatchSize = 3 }, `
			open 0, deliver _1 _2 _3 _4 => start _1+_2+_3
			each _1+_2+_3 done fail done => settle _1
			wait 1s => start _2+_3+_4 #2
			fail _2+_3+_4 => start _2+_3 #2
			fail _2+_3 => start _2 #2`},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := defaults()
			if c.change != nil {
				c.change(&cfg)
			}
			play(t, cfg, c.script)
		})
	}
}

// fill delivers messages of one key for as long as the claim has credit.
func (sc *script) fill(key string) (n int) {
	for ; n < sc.credit[sc.claim].Max; n++ {
		sc.step("deliver " + key + "1")
	}
	return n
}

func TestNoClaimCanTakeAnothersShare(t *testing.T) {
	sc := play(t, defaults(), "open 0, open 1, open 2, open 3 =>")
	total := 0
	for id := 1; id <= 4; id++ {
		sc.step(fmt.Sprint("claim ", id, ", wait 1s"))
		n := sc.fill("a")
		if total += n; n < 1000/8 || id == 1 && n < 1000/2 {
			t.Errorf("claim %d got room for %d", id, n)
		}
	}
	if total > 1000 {
		t.Errorf("%d messages in a buffer of 1000", total)
	}
}

func TestCreditAsksForMoreOnlyWhileWorkersStarve(t *testing.T) {
	stuck := strings.Repeat(" a1", 100)
	for deliveries, want := range map[string]int{stuck: 200, stuck + " b1 c1 d1 e1": 4, strings.Repeat(" _1", 100): 4} {
		sc := newScript(t, defaults())
		if sc.step("open 0, deliver" + deliveries); sc.credit[1].Want != want {
			t.Errorf("%.20s...: Want is %d, not %d", deliveries, sc.credit[1].Want, want)
		}
	}
}

func TestCreditIsFullBeforeBackupsCouldPassTheBuffer(t *testing.T) {
	cfg := defaults()
	sc := play(t, cfg, "open 0, deliver a1 b1 c1 d1 => start a1, start b1, start c1, start d1")
	waiting := 0
	for ; !sc.credit[sc.claim].Full; waiting++ {
		large := sc.delivery([]string{fmt.Sprint("u", waiting)})
		large.Arrivals[0].Size = cfg.MaxBytes / 16
		sc.s.Step(sc.now, &Inputs{Events: []Event{large}}, new(Effects))
		sc.credit[sc.claim] = sc.s.credit(sc.s.claims[0])
	}
	sc.step("done a1, done b1, done c1, done d1")
	if most := cfg.MaxBytes + cfg.MaxBytes/16; waiting < 8 || sc.s.buffer.bytes > most {
		t.Errorf("%d messages were taken, and with their backups hold %d bytes of %d", waiting, sc.s.buffer.bytes, cfg.MaxBytes)
	}
}

func TestStragglersLetGoOfTheirNeighbours(t *testing.T) {
	sc := play(t, defaults(), "open 0 =>")
	slab := make([]byte, 100)
	in := Inputs{Events: []Event{sc.delivery([]string{"a1", "a2"})}}
	in.Events[0].Arrivals[1].Message.Value = slab[:10]
	var fx Effects
	sc.s.Step(0, &in, &fx)
	sc.describe(&fx)
	for range 1000 {
		sc.step("deliver b1")
		sc.step("done b1")
	}
	sc.step("done a1")
	if value := sc.jobs["a2"].Items[0].Message.Value; &value[0] == &slab[0] || !slices.Equal(value, slab[:10]) {
		t.Error("the straggler still points into its neighbours' memory")
	}
}

func FuzzMarker(f *testing.F) {
	whole := (&marker{owner: 1, alone: true, crashes: 4, budget: 3, running: []uint32{7}, suspects: []suspect{{7, 1, false}, {8, 2, true}}}).encode()
	f.Add(whole[:len(whole)-crc32.Size])
	f.Fuzz(func(t *testing.T, body []byte) {
		decodeMarker(body)
		b := binary.BigEndian.AppendUint32(slices.Clone(body), crc32.ChecksumIEEE(body))
		m, ok := decodeMarker(b)
		if !ok {
			return
		}
		m.recordCrash()
		b = m.encode()
		if again, ok := decodeMarker(b); !ok || len(b) > broker.MaxMarker || !slices.Equal(again.suspects, m.suspects) {
			t.Fatalf("%+v came back as %+v", m, again)
		}
	})
}

func TestMarkersThatAreNotOursCountAsNone(t *testing.T) {
	whole := (&marker{crashes: 2, running: []uint32{7, 8}}).encode()
	newer := append([]byte{markerVersion + 1}, whole[1:len(whole)-crc32.Size]...)
	bad := [][]byte{[]byte("some other program's"), binary.BigEndian.AppendUint32(newer, crc32.ChecksumIEEE(newer))}
	for i := range whole {
		bad = append(bad, whole[:i])
	}
	for _, b := range bad {
		if _, ok := decodeMarker(b); ok {
			t.Errorf("accepted %x", b)
		}
	}
}

// A handler that exits on every message, as one may when its database is down.
func TestCrashLoopCostsOneDeadLetter(t *testing.T) {
	var stored []byte
	var names []string
	for i := range 30 {
		names = append(names, fmt.Sprint("u", i))
	}
	for restart := range uint64(200) {
		cfg := defaults()
		cfg.Seed = restart
		sc := newScript(t, cfg)
		in := Inputs{Events: []Event{
			{Kind: Open, Info: broker.ClaimInfo{KeepsMarker: true, Marker: stored}}, {Kind: Confirm, Until: Never}, sc.delivery(names),
		}}
		for fx := (Effects{}); len(fx.Start) == 0; {
			if len(in.Events)+len(in.DeadLetters) == 0 {
				sc.now = fx.Wake
			}
			sc.s.Step(sc.now, &in, &fx)
			in = Inputs{}
			for _, mark := range fx.Marks {
				stored, in.Events = mark.Marker, []Event{{Kind: Marked}}
			}
			for _, letter := range fx.DeadLetters {
				names = slices.DeleteFunc(names, func(name string) bool { return name == letter.Message.ID })
				in.DeadLetters = append(in.DeadLetters, letter)
			}
		}
	}
	if len(names) != 29 {
		t.Errorf("%d dead letters", 30-len(names))
	}
}
