package web

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"strings"
)

// passed is the part of the API that a key opens. Membership, agreements and the dashboard's own settings can be changed
// only through the node's socket.
var passed = []string{
	"GET /v1/", "POST /v1/specs", "POST /v1/quotes", "PUT /v1/files/", "POST /v1/jobs", "POST /v1/jobs/", "DELETE /v1/jobs/",
	"POST /v1/advice/", "PUT /v1/policies/",
}

// key is an account's secret. Its requests end when it is voided.
type key struct {
	secret string
	valid  context.Context
	void   context.CancelFunc
}

// cutKeys makes the keys those that are saved.
func (d *Dashboard) cutKeys() {
	keys := map[string]*key{}
	for account, k := range d.keys {
		if k.secret == d.saved.Keys[account] {
			keys[account] = k
		} else {
			k.void()
		}
	}
	for account, secret := range d.saved.Keys {
		if keys[account] == nil && secret != "" {
			valid, void := context.WithCancel(context.Background())
			keys[account] = &key{secret, valid, void}
		}
	}
	d.keys = keys
}

// opens takes the key itself, or its pass for this life of the port. A page sends only passes: it keeps calling while the
// node is down, when any account could listen in its place.
func (k *key) opens(token, life string) bool {
	mac := hmac.New(sha256.New, []byte(k.secret))
	mac.Write([]byte(life))
	return hmac.Equal([]byte(token), []byte(k.secret)) || hmac.Equal([]byte(token), hex.AppendEncode(nil, mac.Sum(nil)))
}

// holder returns the key that a token stands for, if any, and the port's life.
func (d *Dashboard) holder(token string) (account string, k *key, life string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.port == nil {
		return "", nil, ""
	}
	for account, k := range d.keys {
		if k.opens(token, d.port.life) {
			return account, k, d.port.life
		}
	}
	return "", nil, d.port.life
}

// pass gives a request to the API. The token comes in a header, because a cookie would go to every port of the host.
func (d *Dashboard) pass(w http.ResponseWriter, r *http.Request) {
	account, k, life := d.holder(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	var node http.Handler
	if k != nil {
		node = d.config.API(account)
	}
	if node == nil {
		w.Header().Set("WWW-Authenticate", `Bearer life="`+life+`"`)
		refuse(w, http.StatusUnauthorized, "the dashboard needs its key; 'souk web' prints an address that holds it")
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(k.valid, cancel)()
	r = r.Clone(ctx)
	// The node passes some requests on to other sites.
	r.Header.Del("Authorization")
	r.Header.Del("Cookie")
	node.ServeHTTP(w, r)
}
