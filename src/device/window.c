#include "device/window.h"

#include "device/fast.h"

static struct key_entry unbound_entry(struct window *window, uint32_t key)
{
	return (struct key_entry){
		.key = key, .domain = window->pd->domain, .kind = KEY_WINDOW, .owner = window
	};
}

static void set_region(struct window *window, struct region *region)
{
	if (window->region)
		window->region->object.users--;
	window->region = region;
	if (region)
		region->object.users++;
}

struct ibv_mw *window_create(struct pd *pd, enum ibv_mw_type type)
{
	if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
		return refuse_null(EINVAL, "type is %d, but must be IBV_MW_TYPE_1 or IBV_MW_TYPE_2",
				   type);

	const struct model *model = &pd->object.device->model;

	if (type == IBV_MW_TYPE_2 &&
	    !(model->attr.orig_attr.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B))
		return refuse_null(EOPNOTSUPP, "%s has no memory windows of type 2", model->name);

	struct window *window = object_create(pd->object.context, OBJECT_WINDOW, sizeof(*window));

	if (!window)
		return NULL;
	window->pd = pd;
	pd->object.users++;
	window->first_key = key_add(window->object.device, unbound_entry(window, 0));
	window->ibv = (struct ibv_mw){ .context = pd->ibv.context,
				       .pd = &pd->ibv,
				       .rkey = window->first_key,
				       .handle = window->object.handle,
				       .type = type };
	return &window->ibv;
}

void window_finish(struct object *object)
{
	struct window *window = container_of(object, struct window, object);

	key_remove(object->device, window->first_key);
	set_region(window, NULL);
	window->pd->object.users--;
}

static bool check_window(struct device *device, const struct window *window, uint32_t domain,
			 const struct binding *binding)
{
	if (window->pd->domain != domain)
		return device_fault(device,
				    "names a window in another protection domain than the QP's");
	if (window->ibv.type == IBV_MW_TYPE_1 && binding->access & IBV_ACCESS_ZERO_BASED)
		return device_fault(device,
				    "asks for IBV_ACCESS_ZERO_BASED, which needs a type 2 window");
	if (window->ibv.type == IBV_MW_TYPE_2 && window->region)
		return device_fault(device,
				    "names a type 2 window that is bound: invalidate it first");
	if (window->ibv.type == IBV_MW_TYPE_2 && !binding->length)
		return device_fault(device, "has length 0, which unbinds only a type 1 window");
	return true;
}

static const struct key_entry *check_region(struct device *device, uint32_t domain,
					    const struct binding *binding)
{
	struct access access = { .key = binding->region_key,
				 .domain = domain,
				 .right = IBV_ACCESS_MW_BIND,
				 .address = binding->address,
				 .length = binding->length };

	if (!key_check(device, access))
		return NULL;
	if (binding->access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC))
		access.right = IBV_ACCESS_LOCAL_WRITE;
	return key_check(device, access);
}

bool window_bind(struct device *device, uint32_t domain, uint32_t qp, const struct binding *binding)
{
	const struct key_entry *old = key_find(device, binding->key);

	if (!old || old->kind != KEY_WINDOW)
		return device_fault(device, "names a window that has been deallocated");

	struct window *window = old->owner;
	struct key_entry entry = unbound_entry(window, binding->key);
	struct region *region = NULL;

	if (!check_window(device, window, domain, binding))
		return false;
	if (binding->length) {
		const struct key_entry *under = check_region(device, domain, binding);

		if (!under)
			return false;
		region = under->owner;
		entry.qp = window->ibv.type == IBV_MW_TYPE_2 ? qp : 0;
		entry.rights = binding->access & ACCESS_REMOTE;
		entry.backing = under->backing;
		entry.iova = binding->access & IBV_ACCESS_ZERO_BASED ? 0 : binding->address;
		entry.length = binding->length;
		entry.host = key_host_address(under, binding->address);
	}
	set_region(window, region);
	key_replace(device, entry);
	return true;
}

static bool is_made_to_be_invalidated(const struct key_entry *entry)
{
	if (entry->kind == KEY_WINDOW)
		return ((const struct window *)entry->owner)->ibv.type == IBV_MW_TYPE_2;
	return ((const struct region *)entry->owner)->is_fast;
}

bool key_can_invalidate(struct device *device, uint32_t domain, uint32_t qp, uint32_t key)
{
	const struct key_entry *entry = key_find(device, key);

	if (!entry || entry->key != key)
		return device_fault(device, "invalidates key %#x, which is not registered", key);
	if (!is_made_to_be_invalidated(entry))
		return device_fault(
			device,
			"invalidates key %#x, which is not a type 2 window's or from ibv_alloc_mr",
			key);
	if (qp && entry->kind == KEY_REGION && !(entry->rights & ACCESS_REMOTE))
		return device_fault(device, "invalidates key %#x, which allows no remote access",
				    key);
	if (entry->domain != domain)
		return device_fault(device, "invalidates key %#x of another protection domain",
				    key);
	if (entry->qp && qp && entry->qp != qp)
		return device_fault(device, "invalidates key %#x, which is bound to QP %#x", key,
				    entry->qp);
	return true;
}

NOINLINE void key_invalidate(struct device *device, uint32_t key)
{
	const struct key_entry *entry = key_find(device, key);

	if (entry->kind == KEY_REGION) {
		fast_invalidate(entry->owner, key);
		return;
	}
	set_region(entry->owner, NULL);
	key_replace(device, unbound_entry(entry->owner, key));
}
