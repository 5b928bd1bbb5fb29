// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a descriptor stands for: the path of a file, or the peer of a socket.
#pragma once
#include "records.h"

enum { FILE_TYPE = 0170000, TYPE_SOCKET = 0140000, TYPE_REGULAR = 0100000, TYPE_BLOCK_DEVICE = 060000 };
enum { AF_UNIX = 1, AF_INET = 2, AF_INET6 = 10, MAX_PATH_STEPS = 64 };

INLINE struct file *file_of(struct task_struct *task, u32 descriptor)
{
	struct fdtable *table = task->files->fdt;
	struct file *file = 0;
	if (descriptor < table->max_fds)
		read_kernel(&file, sizeof(file), table->fd + descriptor);
	return file;
}

INLINE u16 kind_of(struct file *file)
{
	if (!file)
		return NO_FILE;
	struct inode *inode = KERNEL_FIELD(file->f_inode);
	u16 type = KERNEL_FIELD(inode->i_mode) & FILE_TYPE;
	if (type == TYPE_SOCKET)
		return SOCKET;
	return type == TYPE_REGULAR || type == TYPE_BLOCK_DEVICE ? REGULAR_FILE : OTHER_FILE;
}

INLINE u64 mix(u64 hash, u64 word)
{
	hash = (hash ^ word) * 0x9E3779B97F4A7C15;
	return hash ^ hash >> 32;
}

// A freed dentry's address is used again, so its name and folder count too.
INLINE u64 file_identity(struct file *file)
{
	struct dentry *dentry = KERNEL_FIELD(file->f_path.dentry);
	return mix(mix(mix(0, (u64)dentry), KERNEL_FIELD(dentry->d_name.hash_len)), (u64)KERNEL_FIELD(dentry->d_parent));
}

INLINE struct sock *socket_of(struct file *file)
{
	struct socket *socket = KERNEL_FIELD(file->private_data);
	return KERNEL_FIELD(socket->sk);
}

// A client's socket has no address of its own.
INLINE struct unix_address *unix_address_of(struct sock *socket)
{
	struct unix_sock *own = (void *)socket, *other = (void *)KERNEL_FIELD(own->peer);
	return KERNEL_FIELD(own->addr) ?: KERNEL_FIELD(other->addr);
}

// Returns the peer's identity. All connections from one client to one of our ports are one peer.
INLINE u64 read_peer(struct sock *socket, struct peer *peer)
{
	// Each read is a call, so these come in one. They are the start of struct sock_common.
	struct {
		u32 address, own_address, hash;
		u16 port, own_port, family;
	} common;
	read_kernel(&common, sizeof(common), socket);
	*peer = (struct peer){ .family = common.family };
	if (common.family == AF_UNIX) {
		struct unix_address *address = unix_address_of(socket);
		return mix(mix(AF_UNIX, (u64)address), KERNEL_FIELD(address->len));
	}
	if (common.family == AF_INET)
		*(u32 *)peer->address = common.address;
	else if (common.family == AF_INET6 && HAS_FIELD(socket->__sk_common.skc_v6_daddr))
		read_kernel(peer->address, 16, &socket->__sk_common.skc_v6_daddr);
	// An accepted socket inherits this from its listener.
	peer->is_incoming = KERNEL_FIELD(socket->sk_max_ack_backlog) != 0;
	peer->port = peer->is_incoming ? common.own_port : __builtin_bswap16(common.port);
	u64 *words = (u64 *)peer;
	return mix(mix(mix(0, words[0]), words[1]), words[2]);
}

// Writes the peer and, for a Unix socket, its path. Returns their size.
INLINE u64 write_peer(struct sock *socket, struct peer *peer, char *name)
{
	*(struct peer *)name = *peer;
	struct unix_address *address = peer->family == AF_UNIX ? unix_address_of(socket) : 0;
	u64 length = address ? KERNEL_FIELD(address->len) - sizeof(peer->family) : 0;
	OPAQUE(length);
	if (!length || length > sizeof(struct sockaddr_un))
		return sizeof(*peer);
	read_kernel(name + sizeof(*peer), length, (void *)address + OFFSET_OF(struct unix_address, name) + sizeof(peer->family));
	return sizeof(*peer) + length;
}

struct path_walk {
	struct dentry *dentry, *root;
	struct mount *mount;
	u64 used, is_whole;
};

struct named_io {
	struct io io;
	struct path_walk walk;
};

static long add_path_part(u32 index __attribute__((unused)), struct named_io **context)
{
	struct named_io *out = *context;
	struct path_walk *walk = &out->walk;
	struct dentry *dentry = walk->dentry, *parent = KERNEL_FIELD(dentry->d_parent);
	struct mount *mount = walk->mount, *outer = KERNEL_FIELD(mount->mnt_parent);
	int tops_mount = dentry == KERNEL_FIELD(mount->mnt.mnt_root);
	if (dentry == walk->root || (tops_mount && outer == mount))
		return walk->is_whole = 1;
	if (tops_mount) {
		walk->dentry = KERNEL_FIELD(mount->mnt_mountpoint);
		walk->mount = outer;
		return 0;
	}
	u64 used = walk->used;
	OPAQUE(used);
	if (used >= NAME_BYTES)
		return 1;
	long length = read_kernel_text(out->io.name + used, NAME_PART_BYTES, KERNEL_FIELD(dentry->d_name.name));
	walk->used += length > 0 ? length : 0;
	walk->dentry = parent;
	return walk->is_whole = parent == dentry;
}

// Writes the parts of the path, as the process sees it, from the last to the first. Each ends with a
// NUL, and an empty one follows them if the path is whole. Returns their size.
INLINE u64 write_path(struct task_struct *task, struct file *file, struct named_io *out)
{
	struct fs_struct *view = KERNEL_FIELD(task->fs);
	out->walk = (struct path_walk){
		.dentry = KERNEL_FIELD(file->f_path.dentry),
		.root = KERNEL_FIELD(view->root.dentry),
		.mount = (void *)KERNEL_FIELD(file->f_path.mnt) - OFFSET_OF(struct mount, mnt),
	};
	loop(MAX_PATH_STEPS, add_path_part, &out, 0);
	u64 used = out->walk.used;
	OPAQUE(used);
	if (!out->walk.is_whole || used >= sizeof(out->io.name))
		return used;
	out->io.name[used] = 0;
	return used + 1;
}
