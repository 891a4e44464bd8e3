// These tests run examples/payments on three real servers: make test-payments
package payments_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

const accounts = 500

func TestMain(m *testing.M) { harness.Main(m, "rabbitmq", "amqp") }

// A receipt is what the second database must have for a payment.
type receipt struct {
	payment string
	balance int
}

// A shop publishes payments, and knows what must come of them.
type shop struct {
	random   *rand.Rand
	payments int
	receipts map[string][]receipt // by account, in order
}

// pay returns n new payments, and a twentieth of them again at some later place.
func (s *shop) pay(n int) (lines []string) {
	for range n {
		s.payments++
		id, account, cents := fmt.Sprint("p", s.payments), fmt.Sprint("a", s.random.IntN(accounts)), 1+s.random.IntN(10_000)
		s.receipts[account] = append(s.receipts[account], receipt{id, balanceOf(s.receipts[account]) + cents})
		lines = append(lines, fmt.Sprintf(`{"payment_id": %q, "account": %q, "cents": %d}`, id, account, cents))
	}
	originals := slices.Clone(lines)
	for _, i := range s.random.Perm(n)[:n/20] {
		after := slices.Index(lines, originals[i])
		lines = slices.Insert(lines, after+1+s.random.IntN(len(lines)-after), originals[i])
	}
	return lines
}

func balanceOf(receipts []receipt) int {
	if len(receipts) == 0 {
		return 0
	}
	return receipts[len(receipts)-1].balance
}

// wrongAccounts counts the accounts whose balance is wrong, and those whose receipts are not exactly theirs, in order.
func (s *shop) wrongAccounts(t *testing.T, p *pipeline) (balances, receipts int) {
	var account string
	var r receipt
	booked, filed := map[string]int{}, map[string][]receipt{}
	testkit.Must(t,
		p.shopDB.Query(t.Context(), "SELECT id, cents FROM accounts", nil, []any{&account, &r.balance}, func() { booked[account] = r.balance }),
		p.mailDB.Query(t.Context(), "SELECT account, payment_id, balance FROM receipts ORDER BY position", nil,
			[]any{&account, &r.payment, &r.balance}, func() { filed[account] = append(filed[account], r) }))
	for account, want := range s.receipts {
		if booked[account] != balanceOf(want) {
			balances++
		}
		if !slices.Equal(filed[account], want) {
			receipts++
		}
	}
	return balances, receipts
}

// run publishes a stage of payments for each list of faults, and stages those while the payments flow.
func run(t *testing.T, bookProgram string, payments int, stages [][]fault) (wrongBalances, wrongReceipts int) {
	s := &shop{random: rand.New(rand.NewPCG(1, 1)), receipts: map[string][]receipt{}}
	p := startPipeline(t, bookProgram)
	began := time.Now()
	for _, faults := range stages {
		lines := s.pay(payments / len(stages))
		before := p.filed()
		p.publish(lines[:len(lines)/2])
		testkit.Wait(t, "the stage's first receipts", func() bool { return p.filed() > before })
		var mends []func()
		for _, stage := range faults {
			mends = append(mends, stage(p))
		}
		p.publish(lines[len(lines)/2:])
		// What is frozen stays so until the others have done its work.
		testkit.WaitUpTo(t, 5*time.Minute, "the stage's last receipts", func() bool { return p.filed() >= s.payments })
		for _, mend := range mends {
			mend()
		}
	}
	p.drain()
	wrongBalances, wrongReceipts = s.wrongAccounts(t, p)
	t.Logf("%d payments took %.0f s; of %d accounts, %d have a wrong balance and %d wrong receipts",
		s.payments, time.Since(began).Seconds(), len(s.receipts), wrongBalances, wrongReceipts)
	return wrongBalances, wrongReceipts
}

// faultStages has all kills at once and all freezes at once. At full size each fault also comes alone, twice.
func faultStages() [][]fault {
	kills := []fault{killWorker(booking), killWorker(filing), killMember(booking), killMember(relaying), killMember(filing)}
	freezes := []fault{freezeWorker(booking), freezeWorker(filing), freezeMember(booking), freezeMember(relaying), freezeMember(filing)}
	var stages [][]fault
	for range harness.Scaled(2, 0) {
		for _, f := range slices.Concat(kills, freezes) {
			stages = append(stages, []fault{f})
		}
	}
	stages = append(stages, kills, freezes)
	return append(stages, slices.Repeat([][]fault{kills, freezes, nil}, harness.Scaled(1, 0))...)
}

func TestBothDatabasesAreExactWhateverDies(t *testing.T) {
	t.Parallel()
	balances, receipts := run(t, example("book.py"), harness.Scaled(100_000, 2000), faultStages())
	testkit.Equal(t, "accounts with a wrong balance", balances, 0)
	testkit.Equal(t, "accounts with wrong receipts", receipts, 0)
}

func TestWithoutTheInboxTheyAreNot(t *testing.T) {
	t.Parallel()
	balances, receipts := run(t, withoutInbox(t, example("book.py")), 400, [][]fault{nil})
	testkit.Equal(t, "some balances are wrong", balances > 0, true)
	testkit.Equal(t, "some receipts are wrong", receipts > 0, true)
}
