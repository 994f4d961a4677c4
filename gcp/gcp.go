// Package gcp has the settings that the Google Cloud back ends share.
package gcp

import "net/http"

// PushAuth says whose pushes are accepted: those with a Google OIDC token for
// Audience and ServiceAccount, and those with Token. The zero value accepts none.
type PushAuth struct {
	// Audience is the OIDC token's audience. For Cloud Tasks it defaults to the push URL.
	Audience string
	// ServiceAccount is the OIDC token's verified email address.
	ServiceAccount string
	// Token is a shared secret, given as a Bearer token, a Basic password or ?token=.
	Token string
	// HTTPClient, if not nil, fetches Google's signing keys.
	HTTPClient *http.Client
}
