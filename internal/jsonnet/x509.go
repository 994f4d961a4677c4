package jsonnet

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"
)

// The names, and their order, are those of jsonnet-armed.
var (
	keyUsages = []struct {
		bit  x509.KeyUsage
		name string
	}{
		{x509.KeyUsageDigitalSignature, "Digital Signature"},
		{x509.KeyUsageKeyEncipherment, "Key Encipherment"},
		{x509.KeyUsageDataEncipherment, "Data Encipherment"},
		{x509.KeyUsageKeyAgreement, "Key Agreement"},
		{x509.KeyUsageCertSign, "Certificate Sign"},
		{x509.KeyUsageCRLSign, "CRL Sign"},
	}
	extKeyUsages = map[x509.ExtKeyUsage]string{
		x509.ExtKeyUsageServerAuth:      "Server Auth",
		x509.ExtKeyUsageClientAuth:      "Client Auth",
		x509.ExtKeyUsageCodeSigning:     "Code Signing",
		x509.ExtKeyUsageEmailProtection: "Email Protection",
		x509.ExtKeyUsageTimeStamping:    "Time Stamping",
		x509.ExtKeyUsageOCSPSigning:     "OCSP Signing",
	}
)

// readPEM returns the first block whose type ends in suffix. One file often holds a key and a chain.
func readPEM(c call, suffix string) (*pem.Block, error) {
	data, err := c.readText(c.ctx, c.text(0))
	if err != nil {
		return nil, err
	}
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if strings.HasSuffix(block.Type, suffix) {
			return block, nil
		}
	}
	return nil, fmt.Errorf("%s holds no %s in PEM form", c.text(0), strings.ToLower(suffix))
}

func certificate(c call) (any, error) {
	block, err := readPEM(c, "CERTIFICATE")
	if err != nil {
		return nil, err
	}
	cert, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.text(0), err)
	}
	var usages, extUsages []any
	for _, usage := range keyUsages {
		if cert.KeyUsage&usage.bit != 0 {
			usages = append(usages, usage.name)
		}
	}
	for _, usage := range cert.ExtKeyUsage {
		if name, ok := extKeyUsages[usage]; ok {
			extUsages = append(extUsages, name)
		}
	}
	shortSum := sha1.Sum(cert.Raw)
	return map[string]any{
		"version":                       cert.Version,
		"serial_number":                 cert.SerialNumber.String(),
		"subject":                       distinguishedName(cert.Subject),
		"issuer":                        distinguishedName(cert.Issuer),
		"is_ca":                         cert.IsCA,
		"not_before":                    cert.NotBefore.Format(time.RFC3339),
		"not_before_unix":               cert.NotBefore.Unix(),
		"not_after":                     cert.NotAfter.Format(time.RFC3339),
		"not_after_unix":                cert.NotAfter.Unix(),
		"dns_names":                     array(cert.DNSNames),
		"email_addresses":               array(cert.EmailAddresses),
		"ip_addresses":                  arrayOf(cert.IPAddresses, net.IP.String),
		"key_usage":                     usages,
		"ext_key_usage":                 extUsages,
		"public_key_algorithm":          cert.PublicKeyAlgorithm.String(),
		"signature_algorithm":           cert.SignatureAlgorithm.String(),
		"fingerprint_sha1":              colonHex(shortSum[:]),
		"fingerprint_sha256":            fingerprint(cert.Raw),
		"public_key_fingerprint_sha256": fingerprint(cert.RawSubjectPublicKeyInfo),
	}, nil
}

func distinguishedName(name pkix.Name) map[string]any {
	return map[string]any{
		"common_name":         name.CommonName,
		"country":             array(name.Country),
		"locality":            array(name.Locality),
		"organization":        array(name.Organization),
		"organizational_unit": array(name.OrganizationalUnit),
		"province":            array(name.Province),
	}
}

func privateKey(c call) (any, error) {
	block, err := readPEM(c, "PRIVATE KEY")
	if err != nil {
		return nil, err
	}
	key, err := parsePrivateKey(block)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.text(0), err)
	}
	var info map[string]any
	switch key := key.(type) {
	case *rsa.PrivateKey:
		info = map[string]any{"key_type": "RSA", "key_size": key.N.BitLen()}
	case *ecdsa.PrivateKey:
		info = map[string]any{"key_type": "ECDSA", "curve": key.Params().Name}
	case ed25519.PrivateKey:
		info = map[string]any{"key_type": "Ed25519"}
	default:
		return nil, fmt.Errorf("%s: not an RSA, ECDSA or Ed25519 key", c.text(0))
	}
	public, err := x509.MarshalPKIXPublicKey(key.(crypto.Signer).Public())
	info["public_key_fingerprint_sha256"] = fingerprint(public)
	info["public_key_pem"] = string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public}))
	return info, err
}

func parsePrivateKey(block *pem.Block) (crypto.PrivateKey, error) {
	if block.Type == "ENCRYPTED PRIVATE KEY" || block.Headers["DEK-Info"] != "" {
		return nil, errors.New("the key is encrypted")
	}
	switch block.Type {
	case "PRIVATE KEY":
		return x509.ParsePKCS8PrivateKey(block.Bytes)
	case "RSA PRIVATE KEY":
		return x509.ParsePKCS1PrivateKey(block.Bytes)
	case "EC PRIVATE KEY":
		return x509.ParseECPrivateKey(block.Bytes)
	}
	return nil, fmt.Errorf("cannot read a PEM block of type %s", block.Type)
}

func fingerprint(der []byte) string {
	sum := sha256.Sum256(der)
	return colonHex(sum[:])
}

func colonHex(sum []byte) string {
	return strings.ReplaceAll(fmt.Sprintf("% X", sum), " ", ":")
}
