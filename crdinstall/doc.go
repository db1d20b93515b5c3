// Package crdinstall loads, installs and removes CustomResourceDefinitions on
// any REST config.
//
// [Load] reads and checks CRDs without a server. [Install] sends them one at a
// time, retries what can heal, and returns when objects of every kind can be
// created and watched. [Uninstall] returns when they are gone, or says what
// blocks them. Progress, retries and warnings go to the logr logger in the
// context.
package crdinstall
