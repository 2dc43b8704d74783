package web

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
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

// maxSigned bounds a body that is read to check its sum.
const maxSigned = 256 << 20

// opens takes the key itself, or a pass: the sum of a request's body, a dot, and a signature of that one request for this
// life of the port. A page sends only passes. It keeps calling while the node is down, when any account could listen in its
// place, and that account can keep the page's connection after the node is back.
func (k *key) opens(r *http.Request, life string) bool {
	sum, signature, isPass := strings.Cut(token(r), ".")
	if !isPass {
		return hmac.Equal([]byte(token(r)), []byte(k.secret))
	}
	mac := hmac.New(sha256.New, []byte(k.secret))
	mac.Write([]byte(strings.Join([]string{life, r.Method, r.URL.Path, r.URL.RawQuery, sum}, "\n")))
	return hmac.Equal([]byte(signature), hex.AppendEncode(nil, mac.Sum(nil)))
}

// token comes in a header, because a cookie would go to every port of the host.
func token(r *http.Request) string {
	return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
}

// bodyMatches reports whether a request has the body that its pass is for. A file's path is its sum, which the API checks.
func bodyMatches(r *http.Request) bool {
	sum, _, isPass := strings.Cut(token(r), ".")
	if !isPass || strings.HasPrefix(r.URL.Path, "/v1/files/") {
		return true
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, maxSigned))
	r.Body = io.NopCloser(bytes.NewReader(body))
	return err == nil && sum == fmt.Sprintf("%x", sha256.Sum256(body))
}

// holder returns the key that opens a request, if any, and the port's life.
func (d *Dashboard) holder(r *http.Request) (account string, k *key, life string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.port == nil {
		return "", nil, ""
	}
	for account, k := range d.keys {
		if k.opens(r, d.port.life) {
			return account, k, d.port.life
		}
	}
	return "", nil, d.port.life
}

// pass gives a request to the API.
func (d *Dashboard) pass(w http.ResponseWriter, r *http.Request) {
	account, k, life := d.holder(r)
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
	if r = r.Clone(ctx); !bodyMatches(r) {
		refuse(w, http.StatusBadRequest, "the request is too large, or is not the one that its pass was made for")
		return
	}
	// The node passes some requests on to other sites.
	r.Header.Del("Authorization")
	r.Header.Del("Cookie")
	node.ServeHTTP(w, r)
}
