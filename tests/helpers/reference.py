"""StyleGAN2's equations, stated plainly: one image at a time, with per-image weights.

Nothing here shares code with Forno. Weights come in as a dictionary, by Forno's names.
"""

import math

import torch
import torch.nn.functional as F


def activate(x):
    return torch.where(x > 0, x, 0.2 * x) * math.sqrt(2)


def equalized(weight):
    return weight / math.sqrt(weight[0].numel())


def dense(p, name, x, lr_multiplier=1.0):
    return lr_multiplier * (equalized(p[f"{name}.weight"]) @ x + p[f"{name}.bias"])


def correlate(x, weight, pad, stride=1):
    """A convolution of one C×H×W image, as a sum over windows."""
    size = weight.shape[-1]
    windows = F.pad(x, [pad] * 4).unfold(1, size, stride).unfold(2, size, stride)
    return torch.einsum("chwij,ocij->ohw", windows, weight)


def low_pass(x, before, after):
    taps = torch.tensor([1, 3, 3, 1], dtype=x.dtype) / 8
    windows = F.pad(x, [before, after] * 2).unfold(1, 4, 1).unfold(2, 4, 1)
    return torch.einsum("chwij,i,j->chw", windows, taps, taps)


def insert_zeros(x):
    result = x.new_zeros(len(x), 2 * x.shape[1], 2 * x.shape[2])
    result[:, ::2, ::2] = x
    return result


def modulated(p, name, style):
    return equalized(p[f"{name}.weight"]) * dense(p, f"{name}.affine", style)[:, None, None]


def styled(p, name, x, style, noise, up=False):
    weight = modulated(p, name, style)
    weight = weight / (weight.square().sum((1, 2, 3), keepdim=True) + 1e-8).sqrt()
    if up:
        x = 4 * low_pass(correlate(insert_zeros(x)[:, :-1, :-1], weight.flip(2, 3), 2), 1, 1)
    else:
        x = correlate(x, weight, 1)
    return activate(x + p[f"{name}.noise_strength"] * noise + p[f"{name}.bias"][:, None, None])


def mapping(p, z, layers, lr_multiplier):
    w = z / (z.square().mean() + 1e-8).sqrt()
    for layer in range(layers):
        w = activate(dense(p, f"mapping.{layer}", w, lr_multiplier))
    return w


def embedding(p, j, labels):
    return (p[f"encoders.{j}.weight"] @ labels + p[f"encoders.{j}.bias"]).clamp(min=0)


def synthesis(p, latents, labels, noise):
    """`latents` holds a w for each style input, and `noise` a map for each convolution."""
    styles = [torch.cat([embedding(p, i // 2, labels), w]) for i, w in enumerate(latents)]
    return paint(p, styles, noise)


def paint(p, styles, noise):
    x, image, noise = p["constant"][0], 0, iter(noise)
    for j in range(len(styles) // 2):
        block = f"blocks.{j}"
        even, odd = styles[2 * j], styles[2 * j + 1]
        if j == 0:
            x = styled(p, f"{block}.conv", x, even, next(noise))
        else:
            x = styled(p, f"{block}.up", x, even, next(noise), up=True)
            x = styled(p, f"{block}.conv", x, odd, next(noise))
            image = 4 * low_pass(insert_zeros(image), 2, 1)
        colors = correlate(x, modulated(p, f"{block}.to_rgb", odd), 0)
        image = image + colors + p[f"{block}.to_rgb.bias"][:, None, None]
    return image


def layer(p, name, x, pad, stride=1):
    x = correlate(x, equalized(p[f"{name}.weight"]), pad, stride)
    return activate(x + p[f"{name}.bias"][:, None, None])


def discriminator(p, images, embeddings=None):
    """The batch must be a multiple of four. `embeddings`, from 4 px up, pick the 2020 branch."""

    def entry(name, x, index, size):
        """A block's first layer, where the block's result has `size` pixels."""
        if embeddings is None:
            return layer(p, name, x, p[f"{name}.weight"].shape[-1] // 2)
        return demodulated(p, name, x, embeddings[int(math.log2(size)) - 2][index])

    features, branch = [], "" if embeddings is None else "conditional."
    for index, image in enumerate(images):
        x, j = entry(f"{branch}from_rgb", image, index, image.shape[-1]), 0
        while x.shape[-1] > 4:
            block = f"{branch}blocks.{j}"
            main = low_pass(entry(f"{block}.conv", x, index, x.shape[-1] // 2), 2, 2)
            main = layer(p, f"{block}.down", main, 0, 2)
            skip = correlate(low_pass(x, 1, 1), equalized(p[f"{block}.skip.weight"]), 0, 2)
            x, j = (main + skip) / math.sqrt(2), j + 1
        features.append(x)
    groups, logits = len(features) // 4, []
    for index, x in enumerate(features):
        group = torch.stack(features[index % groups :: groups])
        std = (group.var(0, correction=0) + 1e-8).sqrt().mean()
        x = layer(p, "conv", torch.cat([x, std.expand(1, 4, 4)]), 1)
        logits.append(dense(p, "out", activate(dense(p, "dense", x.flatten()))))
    return torch.cat(logits)


def demodulated(p, name, x, style):
    weight = modulated(p, name, style)
    weight = weight / (weight.square().sum((1, 2, 3), keepdim=True) + 1e-8).sqrt()
    return correlate(x, weight, weight.shape[-1] // 2)


def softplus(x):
    return (1 + x.exp()).log()


def cosine(a, b):
    return a @ b / (a.norm() * b.norm())


def damsm(sentences, captions, global_features, batch):
    """Each caption is T×D words, with no padding, and each image is R×D regions."""

    def by_word(words, regions):
        attention = (4 * (words @ regions.T).softmax(0)).softmax(1)
        pairs = zip(words, attention @ regions, strict=True)
        return sum((5 * cosine(word, context)).exp() for word, context in pairs).log()

    loss = 0
    for score, texts, images in ((by_word, captions, batch), (cosine, sentences, global_features)):
        odds = torch.stack([torch.stack([10 * score(t, i) for i in images]) for t in texts]).exp()
        for axis in (0, 1):
            loss = loss - (odds.diagonal() / odds.sum(axis)).log().mean()
    return loss


def normed(p, name, x, stride=1):
    """Convolution `name`, then the batch norm numbered after it, on the batch's own statistics."""
    stem, _, number = name.rpartition(".")
    x = torch.stack([correlate(image, p[f"{name}.weight"], 1, stride) for image in x])
    return batch_norm(p, f"{stem}.{int(number) + 1}", x)


def batch_norm(p, name, x):
    x = x - x.mean((0, 2, 3), keepdim=True)
    x = x / (x.square().mean((0, 2, 3), keepdim=True) + 1e-5).sqrt()
    return x * p[f"{name}.weight"][:, None, None] + p[f"{name}.bias"][:, None, None]


def glu(x):
    values, gates = x.chunk(2, 1)
    return values / (1 + (-gates).exp())


def stages(p, z, sentences, noise, captions=None):
    """The three batch of StackGAN2 at 32 px or, with each image's words, of AttnGAN."""

    def up(name, x):
        return glu(normed(p, f"{name}.1", x.repeat_interleave(2, 2).repeat_interleave(2, 3)))

    mean, log_variance = glu(
        sentences @ p["conditioning_augmentation.0.weight"].T
        + p["conditioning_augmentation.0.bias"]
    ).chunk(2, 1)
    c = mean + log_variance.exp().sqrt() * noise
    x = (torch.cat([c, z], 1) @ p["start.0.weight"].T)[..., None, None]
    maps = [up("first.0", glu(batch_norm(p, "start.1", x)).view(len(z), -1, 4, 4))]
    for stage in ("later.0", "later.1"):
        x = maps[-1]
        if captions is None:
            tiled = c[..., None, None].repeat(1, 1, *x.shape[2:])
            x, first = glu(normed(p, f"{stage}.layers.0.0", torch.cat([x, tiled], 1))), 1
        else:
            contexts = []
            for image, words in zip(x, captions, strict=True):
                words = words @ p[f"{stage}.project.weight"].T
                shares = torch.einsum("tc,chw->thw", words, image).softmax(0)
                contexts.append(torch.einsum("tc,thw->chw", words, shares))
            x, first = torch.cat([x, torch.stack(contexts)], 1), 0
        for block in (f"{stage}.layers.{first}", f"{stage}.layers.{first + 1}"):
            x = x + normed(p, f"{block}.3", glu(normed(p, f"{block}.0", x)))
        maps.append(up(f"{stage}.layers.{first + 2}", x))
    return [
        torch.stack([correlate(image, p[f"heads.{i}.weight"], 1).tanh() for image in x])
        for i, x in enumerate(maps)
    ]
