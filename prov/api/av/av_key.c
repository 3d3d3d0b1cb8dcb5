#include <string.h>
#include <weft/base/log.h>
#include "av.h"

int weft_av_key_copy(const struct weft_av *av, struct weft_secret *key)
{
	if (!av->key.secret.length) {
		weft_warn(AV, "under FI_AV_AUTH_KEY, insert a key into the address vector first");
		return -FI_EINVAL;
	}
	*key = av->key.secret;
	return 0;
}

int weft_av_key_insert(struct fid_av *fid, const void *key, size_t size, fi_addr_t *handle,
		       uint64_t flags)
{
	struct weft_av *av = weft_av(fid);
	int err;

	if (!av->domain->keys_in_av)
		return -FI_ENOSYS;
	if (flags)
		return -FI_EBADFLAGS;
	if (!size || !handle)
		return -FI_EINVAL;
	pthread_mutex_lock(&av->domain->lock);
	err = av->key.secret.length ? -FI_ENOSPC : weft_secret_set(&av->key.secret, key, size);
	if (!err && av->flags & FI_AV_USER_ID)
		atomic_store(&av->table->key_id, FI_ADDR_NOTAVAIL);
	pthread_mutex_unlock(&av->domain->lock);
	if (err == -FI_ENOSPC)
		weft_warn(AV, "an address vector holds one key, as max_ep_auth_key says");
	if (!err)
		*handle = WEFT_AUTH_KEY_HANDLE;
	return err;
}

int weft_av_key_look_up(struct fid_av *fid, fi_addr_t address, void *key, size_t *size)
{
	struct weft_av *av = weft_av(fid);
	struct weft_secret *secret = &av->key.secret;
	size_t length;

	if (!av->domain->keys_in_av)
		return -FI_ENOSYS;
	if (!size || (*size && !key) ||
	    (address != WEFT_AUTH_KEY_HANDLE && fi_av_lookup(fid, address, NULL, &(size_t){ 0 })))
		return -FI_EINVAL;
	pthread_mutex_lock(&av->domain->lock);
	length = secret->length;
	if (*size)
		memcpy(key, secret->bytes, weft_min(length, *size));
	pthread_mutex_unlock(&av->domain->lock);
	*size = length;
	return length ? 0 : -FI_EINVAL;
}

int weft_av_key_check_handles(struct weft_av *av, const fi_addr_t *handles, size_t count,
			      uint64_t flags)
{
	bool valid;

	if (!(flags & FI_AUTH_KEY))
		return 0;
	pthread_mutex_lock(&av->domain->lock);
	valid = handles && av->key.secret.length;
	pthread_mutex_unlock(&av->domain->lock);
	for (size_t i = 0; i < count && valid; i++)
		valid = handles[i] == WEFT_AUTH_KEY_HANDLE;
	return valid ? 0 : -FI_EINVAL;
}

/* A region keeps its own copy. */
int weft_av_key_remove(struct weft_av *av, const fi_addr_t *handles, size_t count)
{
	int err = weft_av_key_check_handles(av, handles, count, FI_AUTH_KEY);

	if (err || !count)
		return err;
	pthread_mutex_lock(&av->domain->lock);
	if (av->users)
		err = -FI_EBUSY;
	else
		explicit_bzero(&av->key.secret, sizeof(av->key.secret));
	pthread_mutex_unlock(&av->domain->lock);
	return err;
}

int weft_av_key_set_id(struct weft_av *av, fi_addr_t handle, fi_addr_t id)
{
	int err = weft_av_key_check_handles(av, &handle, 1, FI_AUTH_KEY);

	if (!err)
		atomic_store(&av->table->key_id, id);
	return err;
}

int weft_av_key_of_region(struct weft_domain *domain, const struct fi_mr_attr *attr, uint64_t flags,
			  struct weft_secret *key)
{
	struct weft_mr_auth_key named;
	struct weft_av *av;
	int err;

	if (!attr->auth_key || attr->auth_key_size != sizeof(named)) {
		weft_warn(
			MR,
			"under FI_AV_AUTH_KEY, register with fi_mr_regattr and a struct fi_mr_auth_key");
		return -FI_EINVAL;
	}
	memcpy(&named, attr->auth_key, sizeof(named));
	av = weft_fid_as(named.av, FI_CLASS_AV);
	if (!av || av->domain != domain || weft_av_key_check_handles(av, &named.src_addr, 1, flags))
		return -FI_EINVAL;
	if (!(flags & FI_AUTH_KEY) && domain->caps & FI_DIRECTED_RECV &&
	    named.src_addr != FI_ADDR_UNSPEC) {
		weft_warn(MR, "a region can be kept to a key, but not to one peer");
		return -FI_EOPNOTSUPP;
	}
	pthread_mutex_lock(&domain->lock);
	err = weft_av_key_copy(av, key);
	pthread_mutex_unlock(&domain->lock);
	return err;
}
