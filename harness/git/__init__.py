"""Git commands, repository mirrors, trees and patches."""
