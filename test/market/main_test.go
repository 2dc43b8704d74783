// Package market tests plans, budgets, policies, partners and subcontracting on real nodes.
package market

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/souk/souk/market/money"
	"github.com/souk/souk/node/api"
	"github.com/souk/souk/test/clusters"
	"github.com/souk/souk/test/grid"
)

func TestMain(m *testing.M) { os.Exit(grid.Main(clusters.WithAccounts{M: m})) }

// creditASecond is a price per core-hour that makes costs easy to read.
const creditASecond = "3600"

func credits(t *testing.T, text string) money.Amount {
	t.Helper()
	amount, err := money.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return amount
}

// open returns a folder in which every account can write, and skips a test that has no accounts.
func open(t testing.TB) string {
	dir, err := os.MkdirTemp(clusters.AccountsDir(t), "open-")
	if err != nil || os.Chmod(dir, os.ModeSticky|0o777) != nil {
		t.Fatal(err)
	}
	return dir
}

// site prepares a node whose home only its own mode guards. Settings are lines of its souk.yaml.
func site(t testing.TB, name string, settings ...string) *grid.Node {
	dir := open(t)
	n := grid.NewIn(t, name, dir)
	if err := os.Mkdir(n.Home, 0o700); err != nil {
		t.Fatal(err)
	}
	n.Write(filepath.Join(name, "souk.yaml"), strings.Join(append(settings, "guest_dir: "+open(t)), "\n"))
	return n
}

// grant gives a buyer an agreement, and returns once the buyer knows.
func grant(seller, buyer *grid.Node, flags ...string) {
	seller.T.Helper()
	for _, limit := range []string{"--credit", "--max-cpus"} {
		if !slices.Contains(flags, limit) {
			flags = append(flags, limit, "unlimited")
		}
	}
	seller.Souk(append([]string{"access", "grant", buyer.Name}, flags...)...)
	grid.Await(seller.T, buyer.Name+" to hear of its agreement", func() bool {
		return slices.ContainsFunc(grid.JSON[[]api.Agreement](buyer, "access", "list"), func(a api.Agreement) bool {
			return a.Seller == seller.Name && a.State == "granted"
		})
	})
}

func balance(n *grid.Node, peer string) api.Balance {
	for _, b := range grid.JSON[[]api.Balance](n, "ledger") {
		if b.Peer == peer {
			return b
		}
	}
	return api.Balance{}
}

// agreed waits until two sites' ledgers agree on what one has bought from the other, and returns that.
func agreed(buyer, seller *grid.Node) (sum money.Amount) {
	buyer.T.Helper()
	grid.Await(buyer.T, "the ledgers of "+buyer.Name+" and "+seller.Name+" to agree", func() bool {
		sum = balance(buyer, seller.Name).Bought
		return sum == balance(seller, buyer.Name).Sold
	})
	return sum
}
